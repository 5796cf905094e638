// Takes the records of finished kernels, copies and memsets from CUPTI. A process has one at most, and never frees it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "gpu_clock.h"
#include "process_log.h"

namespace layerprof::cupti {

// Any thread may call. All but the last three functions throw Obstacle.
class Activity {
 public:
  explicit Activity(ProcessLog& log) : log_(log) {}

  // Straight after subscribing.
  void start();
  // Work that is launched while it is off has no record.
  void set_enabled(bool enabled);
  // The same, but the records of earlier work are still taken.
  void set_thinned(bool thinned);
  // Waits up to a time limit for the records of what has been launched, then turns it off for good.
  void stop();

  // Records what has finished.
  void flush();
  // Waits for the GPU without synchronising, which could hang on a kernel that waits for the host. False on timeout.
  bool drain();

  void expect(std::uint32_t correlation, bool is_graph) { awaited_ = is_graph ? many_records : correlation; }
  // From CUPTI's own callback, after which it must not be called.
  void abandon() { stopped_ = true; }
  // Of all the work recorded so far.
  std::int64_t busy_ns() const { return busy_ns_; }

 private:
  static constexpr std::int64_t many_records = -1;
  static constexpr std::int64_t nothing = -2;

  static void give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records);
  static void take_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer, std::size_t size,
                          std::size_t used);
  static void switch_kinds(bool enabled);
  std::size_t next_buffer_bytes();
  void read(std::uint8_t* buffer, std::size_t used);
  template <typename Record>
  void write(const Record& record, const recording::RoutineView& routine, std::uint64_t bytes);

  ProcessLog& log_;
  GpuClock clock_;
  std::mutex control_;  // never taken in a buffer's callback
  bool enabled_ = false;
  bool thinned_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<int> lent_buffers_ = 0;
  std::atomic<std::int64_t> awaited_ = nothing;  // the correlation of the last launch, until its record comes
  std::atomic<std::int64_t> busy_ns_ = 0;
  std::atomic<std::size_t> buffer_bytes_ = 0;
  std::atomic<std::int64_t> last_request_ns_ = 0;
};

}  // namespace layerprof::cupti
