// Turns the tracing of kernels off and on: for the Schedule, and because it slows the replay of a CUDA graph by a
// third. So replays are traced in bursts, for a sixteenth of the time, and only counted in between.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "activity.h"
#include "process_log.h"

namespace layerprof::cupti {

class Bursts {
 public:
  Bursts(ProcessLog& log, Activity& activity) : log_(log), activity_(activity) {}

  // Any thread may call these two. A launch must be recorded if this was true as it began or ended.
  bool may_trace() const { return may_trace_; }
  void count_replay(std::uintptr_t graph, std::uint64_t correlation, bool is_recorded);

  // From the timer's thread, and never in a capture. Gives how soon to call again. Throws Obstacle.
  std::chrono::milliseconds tick();
  // Records the pause so far, and the replays in it.
  void write_progress();

 private:
  struct Replays {
    std::uint64_t correlation = 0;  // of the last that was recorded
    std::int64_t skipped = 0;
  };

  bool is_resting(std::int64_t time_ns);

  ProcessLog& log_;
  Activity& activity_;
  std::atomic<bool> may_trace_ = true;
  std::atomic<std::int64_t> replays_ = 0;
  std::atomic<std::int64_t> first_replay_ns_ = 0;  // of this burst
  std::atomic<std::int64_t> last_replay_ns_ = 0;
  std::atomic<bool> has_new_graph_ = false;
  std::int64_t replay_period_ns_ = 0;
  std::int64_t rest_until_ns_ = 0;
  std::int64_t paused_from_ns_ = 0;
  std::mutex lock_;
  std::unordered_map<std::uintptr_t, Replays> graphs_;
};

}  // namespace layerprof::cupti
