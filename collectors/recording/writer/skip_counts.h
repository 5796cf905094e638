// Counts the steps and the requests that a process skips. The counts are updated in place in a file of their own, so
// that they are in the recording however the process ends. If that file cannot be created, nothing is counted.
//
// Any thread may call these functions. SkipCounts::add() takes a lock on its first call, and on every call in a process
// without SharedBuffers. The functions for requests always take that lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "collectors/recording/writer/file_writer.h"
#include "layerprof/events/serving.h"

namespace layerprof::recording {

class SkipCounts {
 public:
  // Call this once for the process, before any add(). The counts go to the current Destination.
  static void start();

  // Counts one step. An object serves one kind of step, so `kind` must be the same in every call.
  void add(std::uint64_t kind, std::int64_t duration_ns);

 private:
  SkipCount* take_count(std::uint64_t kind);

  std::atomic<SkipCount*> count_;                // points into the buffer of file_
  std::atomic<FileWriter*> file_;                // lives until the process exits
  std::atomic<const Destination*> destination_;  // the run that count_ belongs to
};

void skip_request(const Request& request);
// Returns the requests that the engine has skipped since the last call. The caller must record them.
RequestTotals take_skipped_requests(std::uint64_t engine);
// Returns the latest of the requests with the others as its Request::skipped, or nothing if there are none. The result
// is valid even if the counts are damaged, or were read while they changed.
std::optional<Request> latest_request_in(const PendingRequests& pending);

}  // namespace layerprof::recording
