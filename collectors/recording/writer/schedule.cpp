#include "collectors/recording/writer/schedule.h"

#include <algorithm>
#include <memory>

#include "collectors/posix/clock.h"
#include "collectors/recording/writer/destination.h"
#include "collectors/recording/writer/shared_buffers.h"

namespace layerprof::recording {

constinit Schedule Schedule::unlimited_;
constinit std::atomic<Schedule*> Schedule::current_ = &unlimited_;
constinit std::atomic<std::uint32_t> Schedule::attachments_;

Schedule::Schedule(const Terms& terms) : terms_(terms), is_idle_(terms.is_paused()) {
  own_budget_.reset(terms.budget_bytes);
}

void Schedule::attach(const Destination& destination) {
  static Schedule own;
  if (!destination.buffers) std::construct_at(&own, destination.terms);
  current_ = destination.buffers ? &destination.buffers->schedule : &own;
  ++attachments_;
}

void Schedule::leave() {
  static Schedule stopped;
  stopped.stop();
  current_ = &stopped;
  ++attachments_;
}

// The window begins only after the epoch has changed, so that its first step is recorded in the new epoch.
void Schedule::request_window(std::int64_t until_ns, std::int64_t budget_bytes, DetailMode detail) {
  requested_budget_.reset(budget_bytes);
  requested_detail_ = detail;
  if (!has_request()) {
    requested_from_ns_ = max_time_ns;
    awaited_steps_ = 0;
  }
  requested_until_ns_ = until_ns;
  has_request_ = true;
  ++window_changes_;
  requested_from_ns_ = std::min(requested_from_ns_.load(), now_ns());
  is_idle_ = false;
}

void Schedule::release_window() {
  is_idle_ = terms_.is_paused();
  has_request_ = false;
  ++window_changes_;
}

void Schedule::stop() {
  stopped_ns_ = std::min(stopped_ns_.load(), now_ns());
  is_idle_ = true;
}

// The recorded slot is chosen pseudo-randomly in each group of `stride` slots, so that periodic behaviour of the
// program is not always sampled at the same phase.
bool Schedule::is_burst(std::int64_t time_ns, std::int64_t stride) {
  const auto slot = static_cast<std::uint64_t>(time_ns) >> slot_bits;
  return stride == 1 || (stride != never && slot % stride == mix_bits(slot / stride) % stride);
}

void Schedule::extend_burst(std::int64_t time_ns, std::int64_t until_ns) {
  auto known_ns = prolonged_until_ns_.load(std::memory_order_relaxed);
  if (known_ns < time_ns) prolonged_from_ns_.store(time_ns - (1 << slot_bits));
  while (known_ns < until_ns && !prolonged_until_ns_.compare_exchange_weak(known_ns, until_ns)) continue;
}

bool Schedule::await_step() {
  if (!has_request()) return false;
  ++awaited_steps_;
  return true;
}

// The step may have begun in an earlier window, whose count has been reset.
void Schedule::end_awaited_step() {
  auto steps = awaited_steps_.load();
  while (steps > 0 && !awaited_steps_.compare_exchange_weak(steps, steps - 1)) continue;
}

std::vector<std::pair<std::int64_t, std::int64_t>> Schedule::bursts(std::int64_t from_ns, std::int64_t to_ns) const {
  constexpr std::int64_t slot_ns = 1 << slot_bits;
  if (records_everything()) return {{from_ns, to_ns}};
  std::vector<std::pair<std::int64_t, std::int64_t>> wanted;
  const auto current_stride = stride();
  for (auto slot_begin_ns = from_ns / slot_ns * slot_ns; slot_begin_ns < to_ns; slot_begin_ns += slot_ns) {
    const auto slot_end_ns = slot_begin_ns + slot_ns;
    const bool is_prolonged = prolonged_from_ns_ < slot_end_ns && slot_begin_ns < prolonged_until_ns_;
    if (!is_prolonged && !(overlaps_window(slot_begin_ns, slot_end_ns) && is_burst(slot_begin_ns, current_stride)))
      continue;
    if (wanted.empty() || wanted.back().second < slot_begin_ns)
      wanted.emplace_back(std::max(slot_begin_ns, from_ns), 0);
    wanted.back().second = std::min(slot_end_ns, to_ns);
  }
  return wanted;
}

}  // namespace layerprof::recording
