// Talks to the Python shim in a process that layerprof did not start. `_layerprof/late_start.py` is the other side.
//
//   layerprof                     the shim
//   the variables, joined by NUL  ──▶  prepares, which may compile the probe
//                                 ◀──  "ready"
//   "start"                       ──▶  installs its hooks
//                                 ◀──  "started"
//   "stop", or the end of file    ──▶  removes its hooks; layerprof.profile() does that unasked
//                                 ◀──  "stopped"
//
// The shim may send the cause of a failure in place of any answer.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>

#include "collectors/posix/descriptor.h"

namespace layerprof {

class PythonChannel {
 public:
  explicit PythonChannel(Descriptor connection) : connection_(std::move(connection)) {}

  void send(std::string_view message) const;
  void send(const std::map<std::string, std::string>& variables) const;
  // Whether receive() would return at once. This waits up to `wait` for that.
  bool is_readable(std::chrono::milliseconds wait = {}) const;
  // Waits for the next message. The result is empty if the process has closed its end.
  std::string receive() const;

 private:
  Descriptor connection_;
};

}  // namespace layerprof
