#include "activity.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

namespace layerprof::cupti {
namespace {

using recording::now_ns;

constexpr std::int64_t max_drain_ns = 2'000'000'000;

Activity* current_activity = nullptr;  // CUPTI hands no argument to the buffers' callbacks

std::string_view copy_name(std::uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
      return "Memcpy HtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
      return "Memcpy DtoH";
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
      return "Memcpy HtoH";
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return "Memcpy PtoP";
    default:
      return "Memcpy DtoD";
  }
}

}  // namespace

void Activity::start() {
  current_activity = this;
  clock_.align();
  CALL_CUPTI(cuptiActivityRegisterCallbacks, give_buffer, take_buffer);
  set_enabled(true);
}

void Activity::set_enabled(bool enabled) {
  const std::scoped_lock guard(control_);
  if (!stopped_ && std::exchange(enabled_, enabled) != enabled && !thinned_) switch_kinds(enabled);
}

void Activity::set_thinned(bool thinned) {
  const std::scoped_lock guard(control_);
  if (!stopped_ && std::exchange(thinned_, thinned) != thinned && enabled_) switch_kinds(!thinned);
}

void Activity::switch_kinds(bool enabled) {
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                          CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET}) {
    if (enabled) {
      CALL_CUPTI(cuptiActivityEnable, kind);
    } else {
      CALL_CUPTI(cuptiActivityDisable, kind);
    }
  }
}

void Activity::stop() {
  log_.attempt("The last GPU work may be missing.", [&] {
    drain();
    set_enabled(false);
  });
  const std::scoped_lock guard(control_);
  if (!stopped_.exchange(true) && lent_buffers_ > 0)
    CALL_CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

void Activity::flush() {
  const std::scoped_lock guard(control_);
  if (stopped_ || !enabled_) return;
  clock_.align();
  if (lent_buffers_ > 0) CALL_CUPTI(cuptiActivityFlushAll, 0);
}

bool Activity::drain() {
  for (const auto deadline_ns = now_ns() + max_drain_ns; !stopped_ && now_ns() < deadline_ns;) {
    flush();
    if (lent_buffers_ == 0 || awaited_ == nothing) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

// CUPTI keeps a buffer while one record in it is unfinished, so on a GPU that is never idle only full ones come back.
// Their size follows the rate of records, which keeps what a kill loses under a second.
std::size_t Activity::next_buffer_bytes() {
  constexpr std::size_t smallest = 4 << 10;
  constexpr std::size_t largest = 4 << 20;
  constexpr double wanted_ns = 100e6;
  const auto time_ns = now_ns();
  const auto lasted_ns = static_cast<double>(time_ns - last_request_ns_.exchange(time_ns));
  const auto scaled = static_cast<double>(buffer_bytes_) * std::min(wanted_ns / std::max(lasted_ns, 1.0), 2.0);
  return buffer_bytes_ = std::clamp(static_cast<std::size_t>(scaled) / smallest * smallest, smallest, largest);
}

void Activity::give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *size = current_activity->next_buffer_bytes();
  *buffer = static_cast<std::uint8_t*>(std::calloc(*size, 1));
  *max_records = 0;
  if (*buffer) {
    ++current_activity->lent_buffers_;
  } else {
    *size = 0;
  }
}

void Activity::take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*size*/,
                           std::size_t used) {
  if (!buffer) return;
  current_activity->log_.attempt("Some GPU work was not recorded.", [&] { current_activity->read(buffer, used); });
  std::free(buffer);
  --current_activity->lent_buffers_;
}

// Records grow at their ends from release to release, so each is read as its oldest form in CUPTI 12.
void Activity::read(std::uint8_t* buffer, std::size_t used) {
  CUpti_Activity* record = nullptr;
  while (used > 0 && TRY_CUPTI(cuptiActivityGetNextRecord, buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
      const std::array<std::int64_t, 3> grid{kernel.gridX, kernel.gridY, kernel.gridZ};
      const std::array<std::int64_t, 3> block{kernel.blockX, kernel.blockY, kernel.blockZ};
      write(kernel,
            {GpuAction::kernel, kernel.name ? kernel.name : "(unnamed kernel)", grid, block, kernel.registersPerThread,
             std::max(kernel.staticSharedMemory + kernel.dynamicSharedMemory, 0)},
            0);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto& copy = *reinterpret_cast<const CUpti_ActivityMemcpy5*>(record);
      write(copy, {GpuAction::copy, copy_name(copy.copyKind)}, copy.bytes);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
      const auto& copy = *reinterpret_cast<const CUpti_ActivityMemcpyPtoP4*>(record);
      write(copy, {GpuAction::copy, copy_name(copy.copyKind)}, copy.bytes);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      const auto& fill = *reinterpret_cast<const CUpti_ActivityMemset4*>(record);
      write(fill, {GpuAction::memset, "Memset"}, fill.bytes);
    }
  }
}

template <typename Record>
void Activity::write(const Record& record, const recording::RoutineView& routine, std::uint64_t bytes) {
  const auto [start_ns, end_ns] = clock_.convert(record.start, record.end).value_or(std::pair{0, 0});
  const GpuWork work{start_ns,
                     end_ns,
                     record.correlationId,
                     record.graphNodeId,
                     static_cast<int>(record.deviceId),
                     record.streamId,
                     static_cast<std::int64_t>(bytes)};
  log_.use([&](auto& recorder) { recorder.write(work, routine); });
  busy_ns_ += end_ns - start_ns;
  std::int64_t arrived = record.correlationId;
  awaited_.compare_exchange_strong(arrived, nothing);
}

}  // namespace layerprof::cupti
