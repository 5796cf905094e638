// Collects CUPTI's activity records of finished kernels, copies and memsets, and writes them to the recording. A
// process has at most one Activity at a time, and never frees it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "collectors/cupti/gpu_clock.h"
#include "collectors/cupti/process_log.h"

namespace layerprof::cupti {

// Says when it is safe to turn CUPTI's activity records off, which depends on the bugs of its version (versions.h).
// While records stay on, the unwanted ones are discarded. That keeps the recording small, but the program still pays
// for tracing.
enum class Switching : std::uint8_t {
  never,
  at_hand_over,  // Records are turned off only to hand CUPTI over to another tool.
  freely,        // Records are also turned off for a pause and for the range profiler.
};

// Any thread may call these functions. The functions that are not noexcept throw CuptiError.
class Activity {
 public:
  explicit Activity(ProcessLog& log) : log_(log) {}

  // Call this immediately after subscribing to CUPTI.
  void start();
  // Waits a limited time for the records of the work that has been launched, and records nothing afterwards.
  void stop();
  // Call this after stop(). It leaves CUPTI as clean for the next tool as CUPTI's version allows.
  void release();

  // Turns records off for a pause, but only if that is safe and all wanted work has been recorded.
  void try_to_turn_off();
  void turn_on();
  bool is_on() const noexcept { return kinds_enabled_; }

  // Call these around a session of the range profiler, during which records would have no times.
  void begin_exact_step();
  void end_exact_step();

  // Records the work that has finished.
  void flush();
  // Waits until all expected work has been recorded, and returns false on a timeout. It polls, because synchronising
  // could hang on a kernel that is waiting for the host.
  bool drain();

  // Call this before each launch, to say whether the launch's work should be recorded.
  void announce(std::uint32_t correlation, bool is_wanted) noexcept;
  // Call this after a launch whose work drain() must wait for.
  void expect(std::uint32_t correlation, bool is_graph) noexcept;
  // Call this after the program has synchronised the whole context. `correlation` identifies that driver call.
  void note_synchronization(std::uint32_t correlation) noexcept { synchronized_at_ = correlation; }
  // Call this when CUPTI has shut itself down. The Activity then stops calling CUPTI.
  void abandon() noexcept { stopped_ = true; }
  // Returns the total duration of the work that has been recorded so far.
  std::int64_t busy_ns() const noexcept { return busy_ns_; }

 private:
  static constexpr std::int64_t no_correlation = -1;

  static void on_buffer_requested(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records);
  static void on_buffer_completed(CUcontext context, std::uint32_t stream, std::uint8_t* buffer, std::size_t size,
                                  std::size_t used);
  void set_kinds(bool enabled);
  void flush_completed_buffers();
  bool flush_all_buffers();
  bool has_all_records() const { return lent_buffers_ == 0 || awaited_ == no_correlation; }
  bool is_gpu_known_idle() const;
  bool is_unwanted(std::uint32_t correlation) const;
  void check_for_dropped_records(CUcontext context, std::uint32_t stream);
  std::size_t next_buffer_bytes();
  void read(std::uint8_t* buffer, std::size_t used);
  template <typename Record>
  void take_record(const Record& record, const recording::RoutineView& routine, std::uint64_t bytes);
  template <typename Record>
  void write_work(const Record& record, const recording::RoutineView& routine, std::uint64_t bytes);

  ProcessLog& log_;
  GpuClock clock_;
  Switching switching_ = Switching::never;
  bool flushes_periodically_ = true;

  // The buffer callbacks never take this lock, because a flush calls them while holding it.
  std::mutex control_;
  bool in_exact_step_ = false;
  std::atomic<bool> kinds_enabled_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> discards_all_ = false;
  std::atomic<bool> unforced_flush_works_ = false;

  // This ring has one bit for each recent correlation id. The launches whose records have not yet arrived span far
  // fewer ids than the ring holds.
  std::array<std::atomic<std::uint64_t>, (1U << 20U) / 64> unwanted_{};
  // All wanted work has been recorded once a record with this correlation id, or a later id, has arrived.
  std::atomic<std::int64_t> awaited_ = no_correlation;
  std::atomic<std::int64_t> synchronized_at_ = no_correlation;

  std::atomic<int> lent_buffers_ = 0;
  std::atomic<std::int64_t> returned_buffers_ = 0;
  std::atomic<std::int64_t> unfinished_records_ = 0;
  std::atomic<std::int64_t> last_drop_check_ns_ = 0;
  std::atomic<bool> has_dropped_records_ = false;
  std::atomic<std::int64_t> busy_ns_ = 0;
  std::atomic<std::size_t> buffer_bytes_ = 0;
  std::atomic<std::int64_t> last_request_ns_ = 0;
};

}  // namespace layerprof::cupti
