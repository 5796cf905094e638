// Creates Unix sockets that keep the boundaries of messages, under names in the abstract namespace. Such a name needs
// no file, and anyone may connect to it, so each side must check who its peer is.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string_view>

#include "collectors/posix/descriptor.h"

namespace layerprof {

struct LocalAddress {
  explicit LocalAddress(std::string_view name)
      : size(offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, sizeof address.sun_path - 1)) {}
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size;
};

// These two functions return a descriptor of -1 on failure. Accepting on the listener never blocks.
inline Descriptor listen_locally(std::string_view name) {
  Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const LocalAddress address(name);
  if (bind(listener.get(), address.get(), address.size) != 0 || listen(listener.get(), SOMAXCONN) != 0)
    return Descriptor(-1);
  return listener;
}

inline Descriptor connect_locally(std::string_view name) {
  Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const LocalAddress address(name);
  if (connect(connection.get(), address.get(), address.size) != 0) return Descriptor(-1);
  return connection;
}

// If the peer is unknown, its user id is one that nobody has.
inline ucred peer_of(int connection) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace layerprof
