// A Destination says where the collectors of one launcher record, and within which limits. The launcher passes it to
// the program through environment variables.
//
// `layerprof attach` and layerprof.profile() hand the same variables to a process that is already running.
//
// A Destination is a plain value that does not own the buffers. Any thread may call the static functions.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "collectors/recording/writer/schedule.h"

namespace layerprof::recording {

struct SharedBuffers;

struct Destination {
  std::string folder;
  std::uint64_t run = 0;
  Schedule::Terms terms;
  // This is null in a process that writes its own files: the launcher, or a process that cannot reach the BufferServer.
  SharedBuffers* buffers = nullptr;

  // Returns nothing in a process that layerprof did not start. The first call asks the BufferServer for the buffers.
  static std::optional<Destination> from_environment();
  // Does the same for a null-terminated list of NAME=VALUE strings. Each call asks the BufferServer for the buffers.
  static std::optional<Destination> from_variables(const char* const* variables);
  // Returns the variables that from_environment() reads. `secret` is the BufferServer's, or empty if there is no
  // server.
  std::map<std::string, std::string> variables(const std::string& secret) const;

  // Makes this the destination of the process's recorders, unless they have one of the same run already.
  void make_current() const;
  // The result is null before the first make_current(), and is never freed.
  static const Destination* current();
};

// Returns a number that grows with each seccomp filter of a thread, or 0 if that is unknown. `status_file` is the
// thread's /proc/PID/status.
std::int64_t seccomp_level(const char* status_file = "/proc/thread-self/status");

}  // namespace layerprof::recording
