// Decides when GPU tracing pauses.
//
// Tracing pauses whenever the Schedule records nothing. It also pauses during long series of CUDA graph replays,
// because tracing slows a replay by about a third. Such a series is traced in bursts, for a sixteenth of the time, and
// the replays in the *replay pauses* between those bursts are only counted. The first steps of each model are traced in
// full whenever they occur, so that every model has GPU times. So are the first steps of each size, because the time of
// an untraced step is estimated from those.
//
// While a framework runs one step at a time, pauses begin and end between its steps. A step that a pause cut would be
// lost, and long steps would be lost more often than short ones.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "collectors/cupti/process_log.h"
#include "collectors/cupti/step_source.h"
#include "collectors/injected/gpu/activity.h"

namespace layerprof::cupti {

// Any thread may call these functions. tick() and begin_step() throw CuptiError.
class PauseController {
 public:
  // `captures` is the number of graphs that are being captured. CUPTI is not turned off or on during a capture.
  PauseController(ProcessLog& log, Activity& activity, const std::atomic<int>& captures)
      : log_(log), activity_(activity), captures_(captures) {}

  // Returns whether the GPU work of a launch that begins now should be recorded.
  bool may_trace() const { return may_trace_; }
  // Returns whether steps are being recorded. If they are, their launches are recorded even during a replay pause, so
  // that the analysis knows that those steps used the GPU.
  bool records_launches() const { return records_launches_; }
  // Call this for every replay of a CUDA graph.
  void count_replay(bool is_traced);
  // Also call this for a replay outside the steps of a framework, because such a replay may be a step itself.
  void count_outer_replay(std::uintptr_t graph, std::uint64_t correlation, bool is_traced);

  // Steps from the same source must nest. layerprof_begin_step() describes `key` and `size_class`.
  void begin_step(StepSource source, std::uint64_t key, std::uint64_t size_class);
  void end_step(StepSource source);
  // Says that the framework's step that has just begun on this thread is not recorded.
  void skip_step();

  // Pauses or resumes tracing. The timer thread calls this, and the result is the time until the next call.
  std::chrono::milliseconds tick();
  // If tracing is paused, records the pause up to now and the number of replays that it has skipped.
  void write_progress();

 private:
  struct Replays {
    std::uint64_t correlation = 0;  // The correlation id of the last traced replay.
    std::int64_t skipped = 0;
    std::uint64_t protected_range = 0;  // The id of the protected range in which the graph was last replayed.
  };

  struct ModelSteps {
    std::atomic<std::uint64_t> key = 0;
    std::atomic<std::uint64_t> epoch = 0;
    std::atomic<std::int64_t> traced_steps = 0;
  };

  ModelSteps* find_model(std::uint64_t key);
  bool protect_if_early(StepSource source, std::uint64_t key);
  bool resume_if_size_is_new(std::uint64_t key, std::uint64_t size_class);
  void end_protection(StepSource source);
  void switch_before_step();
  bool is_recording(std::int64_t time_ns) const;
  // The caller of these four functions must hold `state_lock_`.
  bool is_in_replay_pause(std::int64_t time_ns, bool may_begin);
  void pause();
  void resume();
  void write_pause();

  ProcessLog& log_;
  Activity& activity_;
  const std::atomic<int>& captures_;
  std::atomic<bool> may_trace_ = true;
  std::atomic<bool> records_launches_ = true;
  // These two describe the current burst of traced replays.
  std::atomic<std::int64_t> replays_ = 0;
  std::atomic<std::int64_t> first_replay_ns_ = 0;
  std::atomic<std::int64_t> last_replay_ns_ = 0;
  std::atomic<bool> has_new_graph_ = false;
  std::atomic<int> protected_steps_ = 0;
  std::atomic<int> steps_overriding_schedule_ = 0;
  std::atomic<int> framework_steps_ = 0;  // This many threads are in a step of a framework.
  // If only one such step is open, the timer leaves tracing as it is until this time. Otherwise the time is 0.
  std::atomic<std::int64_t> frozen_until_ns_ = 0;
  std::array<ModelSteps, 4096> models_;

  std::mutex state_lock_;
  std::uint64_t last_protected_id_ = 0;
  std::int64_t replay_period_ns_ = 0;
  std::int64_t replay_pause_until_ns_ = 0;
  std::int64_t paused_at_ns_ = 0;
  std::int64_t paused_from_ns_ = 0;  // The pause has been recorded up to this time.

  std::mutex graphs_lock_;
  std::unordered_map<std::uintptr_t, Replays> graphs_;
};

}  // namespace layerprof::cupti
