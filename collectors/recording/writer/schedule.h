// Decides when the collectors of one launcher record.
//
// They record inside the run's own window, which --delay and --duration set and which --paused makes empty. They also
// record inside a requested window, which `layerprof capture` opens. Each of the two has a SizeBudget:
// - Time is divided into slots of 17 ms. One slot in every stride() is recorded, and that slot is called a burst.
// - A step that begins in a burst is recorded to its end. A step that begins between bursts is only counted.
// - If the budget is exceeded all the same, as by one very long step, the FileWriter stops with a note.
//
// The Schedule lives in the SharedBuffers, so all threads and processes agree. Any thread may call it, and none takes a
// lock. A process that cannot reach the buffers has a private Schedule with the same terms, and no requested windows.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "collectors/recording/writer/size_budget.h"
#include "layerprof/events/event.h"

namespace layerprof::recording {

struct Destination;

// Hashes the name of a range for comparison with --step. "iteration 7" and "iteration 8" have the same key, and no key
// is 0.
inline std::uint64_t step_key(std::string_view name) {
  return std::hash<std::string_view>()(without_number(name)) | 1U;
}

// Each recorded step is charged this much in addition to its records. The analysis keeps a summary of every step, so
// this charge makes the budget bound the memory of a report too.
inline constexpr std::int64_t step_cost_bytes = 512;

// Says which levels the recorded steps may have. A later mode records more.
enum class DetailMode : std::uint8_t {
  automatic,
  with_operators,  // No step is layers-only, so every sampled stack in a layer also has its operator.
  full,            // Every recorded step is recorded in full, whatever that costs.
};

class Schedule {
 public:
  static constexpr unsigned slot_bits = 24;  // A slot lasts 2^24 ns, which is 17 ms.
  static constexpr std::int64_t never = SizeBudget::never;

  struct Terms {
    std::int64_t from_ns = 0;  // max_time_ns for a paused run
    std::int64_t until_ns = max_time_ns;
    std::int64_t budget_bytes = 0;  // 0 for no limit
    std::uint64_t step_key = 0;     // the key of --step, or 0 without that flag
    std::int64_t warmup = 1;        // the number of warm-up steps
    DetailMode detail = DetailMode::automatic;

    bool is_paused() const { return from_ns == max_time_ns; }
  };

  Schedule() = default;
  explicit Schedule(const Terms& terms);

  // Makes the destination's schedule the current one. Before the first call and after detach(), there is no limit.
  static void attach(const Destination& destination);
  static void detach() { current_ = &unlimited_; }
  // Ends all recording in this process alone, until the next attach().
  static void leave();
  static Schedule& current() { return *current_.load(std::memory_order_relaxed); }
  // This number changes when another schedule is attached, and when a requested window opens or is released. The
  // recorders then describe each model anew, so that a window's report needs no earlier step.
  static std::uint64_t epoch() {
    return std::uint64_t{attachments_.load(std::memory_order_relaxed)} << 32U | current().window_changes();
  }

  const Terms& terms() const { return terms_; }
  DetailMode detail() const {
    return has_request() ? std::max(terms_.detail, requested_detail_.load(std::memory_order_relaxed)) : terms_.detail;
  }
  // Whether nothing at all is being recorded, so that the hooks may step aside until the epoch changes.
  const std::atomic<bool>& is_idle() const { return is_idle_; }
  bool is_stopped() const { return stopped_ns_.load(std::memory_order_relaxed) < max_time_ns; }

  bool spend(std::int64_t bytes) { return budget().spend(bytes); }
  std::int64_t spent_bytes() const { return budget().spent_bytes(); }
  void set_aside(std::int64_t bytes) { budget().set_aside(bytes); }
  // One slot in this many is recorded.
  std::int64_t stride() const { return budget().stride(); }

  // Whether there is neither a window nor subsampling. The caller then need not read the clock for takes().
  bool records_everything() const {
    return terms_.from_ns == 0 && terms_.until_ns == max_time_ns && !has_request() && !is_stopped() && stride() == 1;
  }
  bool in_own_window(std::int64_t time_ns) const { return overlaps_own_window(time_ns, time_ns + 1); }
  bool in_window(std::int64_t time_ns) const { return overlaps_window(time_ns, time_ns + 1); }
  // Whether a step that begins at `time_ns` is recorded.
  bool takes(std::int64_t time_ns) const { return in_window(time_ns) && is_burst(time_ns, stride()); }

  // Extends the current burst, because a step that began in it needs its counters and kernels until it ends.
  void extend_burst(std::int64_t time_ns, std::int64_t until_ns);
  // Returns the time by which the steps that are being recorded will probably have ended.
  std::int64_t extended_until_ns() const { return prolonged_until_ns_; }
  // The end of a kind's first step cannot be predicted, so a requested window counts such steps while they are open.
  // If await_step() returns true, call end_awaited_step() when the step ends.
  bool await_step();
  void end_awaited_step();
  bool has_awaited_steps() const { return awaited_steps_ > 0; }
  // Returns the parts of the interval that are to be recorded, in order.
  std::vector<std::pair<std::int64_t, std::int64_t>> bursts(std::int64_t from_ns, std::int64_t to_ns) const;

  // Only one thread of the launcher may call the next four functions.
  // Opens the requested window with a new budget, or starts it afresh if it is open. It ends by itself at `until_ns`.
  void request_window(std::int64_t until_ns, std::int64_t budget_bytes, DetailMode detail);
  void end_requested_window_at(std::int64_t until_ns) { requested_until_ns_ = until_ns; }
  // Call this when nobody needs the steps of the requested window any more, including those that are still open.
  void release_window();
  // Ends all recording for good, in a program that goes on running.
  void stop();

  std::uint32_t window_changes() const { return window_changes_.load(std::memory_order_acquire); }
  // A paused run keeps the records of a requested window only until that window is released. This returns the
  // window_changes() of such a window, and 0 if the records that are written now are to be kept.
  std::uint32_t temporary_window() const { return terms_.is_paused() && has_request() ? window_changes() : 0; }

 private:
  static bool is_burst(std::int64_t time_ns, std::int64_t stride);

  bool has_request() const { return has_request_.load(std::memory_order_relaxed); }
  bool overlaps_own_window(std::int64_t from_ns, std::int64_t to_ns) const {
    return terms_.from_ns < to_ns && from_ns < std::min(terms_.until_ns, stopped_ns_.load(std::memory_order_relaxed));
  }
  bool overlaps_window(std::int64_t from_ns, std::int64_t to_ns) const {
    return overlaps_own_window(from_ns, to_ns) ||
           (has_request() && requested_from_ns_ < to_ns && from_ns < requested_until_ns_);
  }
  // In a paused run, the steps that outlast a requested window are still charged to that window.
  bool uses_requested_budget() const { return has_request() || (terms_.is_paused() && window_changes() > 0); }
  SizeBudget& budget() { return uses_requested_budget() ? requested_budget_ : own_budget_; }
  const SizeBudget& budget() const { return uses_requested_budget() ? requested_budget_ : own_budget_; }

  static Schedule unlimited_;
  static std::atomic<Schedule*> current_;
  static std::atomic<std::uint32_t> attachments_;

  Terms terms_;
  std::atomic<bool> is_idle_ = false;
  std::atomic<bool> has_request_ = false;
  std::atomic<DetailMode> requested_detail_ = DetailMode::automatic;
  std::atomic<std::uint32_t> window_changes_ = 0;
  std::atomic<std::int64_t> stopped_ns_ = max_time_ns;
  SizeBudget own_budget_;
  SizeBudget requested_budget_;
  std::atomic<std::int64_t> requested_from_ns_ = 0;
  std::atomic<std::int64_t> requested_until_ns_ = 0;
  std::atomic<std::int64_t> awaited_steps_ = 0;
  std::atomic<std::int64_t> prolonged_from_ns_ = 0;
  std::atomic<std::int64_t> prolonged_until_ns_ = 0;
};

// An integer hash that spreads consecutive numbers over all 64 bits.
constexpr std::uint64_t mix_bits(std::uint64_t value) {
  constexpr std::uint64_t multiplier = 0x9E3779B97F4A7C15;
  value = (value + 1) * multiplier;
  value = (value ^ (value >> 32U)) * multiplier;
  return value ^ (value >> 32U);
}

}  // namespace layerprof::recording
