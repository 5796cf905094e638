#include "src/launcher/python_channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace layerprof {

void PythonChannel::send(std::string_view message) const {
  ::send(connection_.get(), message.data(), message.size(), MSG_NOSIGNAL);
}

void PythonChannel::send(const std::map<std::string, std::string>& variables) const {
  std::string message;
  for (const auto& [name, value] : variables) message.append(name).append(1, '=').append(value).append(1, '\0');
  send(message);
}

bool PythonChannel::is_readable(std::chrono::milliseconds wait) const {
  pollfd connection{connection_.get(), POLLIN};
  return poll(&connection, 1, static_cast<int>(wait.count())) > 0;
}

std::string PythonChannel::receive() const {
  constexpr std::size_t max_bytes = 4096;
  std::string message(max_bytes, '\0');
  message.resize(std::max<ssize_t>(recv(connection_.get(), message.data(), message.size(), 0), 0));
  return message;
}

}  // namespace layerprof
