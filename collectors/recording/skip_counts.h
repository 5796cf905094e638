// Counts the steps that a process skips, in a mapped file of their own, so that they are in the recording however it
// ends. Any thread may call. Where the file cannot be made, nothing is counted.
#pragma once

#include <atomic>
#include <cstdint>

#include "file_writer.h"

namespace layerprof::recording {

class SkipCounts {
 public:
  static void start(const Destination& destination);

  // For the one kind that this object is of.
  void add(std::uint64_t kind, std::int64_t duration_ns);

 private:
  std::atomic<SkipCount*> count_;
};

}  // namespace layerprof::recording
