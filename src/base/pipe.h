// A Pipe carries one short message between a process and its forked child. Both ends close on exec.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

namespace layerprof {

class Pipe {
 public:
  Pipe() {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) close(end);
  }

  int read_end() const { return ends_[0]; }

  // Makes `descriptor` a copy of the write end that stays open on exec.
  void redirect(int descriptor) const { dup2(ends_[1], descriptor); }

  void close_write_end() { close(std::exchange(ends_[1], -1)); }

  void write(std::string_view message) const { std::ignore = ::write(ends_[1], message.data(), message.size()); }

  std::string read_to_end() {
    close_write_end();
    std::string message;
    std::array<char, 4096> block{};
    for (ssize_t size = 0; (size = read(ends_[0], block.data(), block.size())) > 0;) message.append(block.data(), size);
    return message;
  }

 private:
  std::array<int, 2> ends_{-1, -1};
};

}  // namespace layerprof
