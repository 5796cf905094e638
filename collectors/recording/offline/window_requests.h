// The protocol through which `layerprof capture` has a running job record a window.
//
// A client connects to the socket of one launcher, opens its window, ends it, copies the window's records from the
// job's files, and disconnects. The window is released when the connection closes, so a client that is killed leaves
// nothing behind. The windows of several clients may overlap. Each side refuses a peer of another user.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "collectors/posix/descriptor.h"
#include "collectors/recording/writer/schedule.h"

namespace layerprof::recording {

struct WindowRequest {
  std::int64_t duration_ns = 0;  // 0 ends the client's window, if it has not ended by itself.
  std::int64_t budget_bytes = 0;
  DetailMode detail = DetailMode::automatic;
};

struct WindowState {
  std::int64_t from_ns = 0;
  std::int64_t until_ns = 0;
  // By this time, the steps that began in the window will probably have ended. It is max_time_ns while that is unknown.
  std::int64_t busy_until_ns = 0;
  std::int64_t stride = 1;
};

// Serves the clients of one launcher. One thread at a time may use it.
class WindowServer {
 public:
  // If the socket cannot be created, there will simply be no clients.
  WindowServer(std::uint64_t run, Schedule& schedule);

  void close_socket() { listener_.reset(); }
  // Appends the descriptors that become readable when serve() has work.
  void add_descriptors(std::vector<pollfd>& descriptors) const;
  // Accepts clients, answers their requests and releases their windows. It never waits.
  void serve();
  // Returns the lowest Schedule::temporary_window() that a client still needs, or that a later client may get.
  std::uint32_t oldest_needed_window() const;

 private:
  struct Client {
    Descriptor connection;
    WindowRequest request;
    WindowState state;  // `until_ns` is 0 until the window has been opened.
    std::uint32_t first_window = 0;
  };

  bool answer(Client& client);
  std::int64_t latest_end_ns() const;

  Schedule& schedule_;
  std::optional<Descriptor> listener_;
  std::list<Client> clients_;
};

class WindowClient {
 public:
  // Returns nothing if the launcher is not running on this machine. Throws Error if it belongs to another user.
  static std::optional<WindowClient> connect(std::uint64_t run);

  // Returns nothing if the launcher has ended.
  std::optional<WindowState> ask(const WindowRequest& request) const;
  bool has_ended() const;
  void disconnect() const { shutdown(connection_.get(), SHUT_RDWR); }
  // The id is 0 if the launcher is in a PID namespace that this process cannot see.
  pid_t launcher() const { return launcher_; }

 private:
  WindowClient(Descriptor connection, pid_t launcher) : connection_(std::move(connection)), launcher_(launcher) {}

  Descriptor connection_;
  pid_t launcher_;
};

}  // namespace layerprof::recording
