#include "step_kinds.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "schedule.h"

namespace layerprof::recording {
namespace {

constexpr std::size_t max_kinds = 2048;

// Zeros, so only the pages that are used take memory.
std::array<StepKind, 2 * max_kinds> kinds;
std::atomic<std::size_t> kind_count;
std::atomic<bool> has_skipped;

// The warm-up, and one more.
std::int64_t first_full_steps() { return std::max<std::int64_t>(Schedule::current().terms().warmup, 1) + 1; }

// True for one number in each run of `period`, and at another place in each.
bool is_drawn(std::int64_t number, std::int64_t period) {
  return static_cast<std::uint64_t>(number % period) == scrambled(number / period) % period;
}

}  // namespace

void StepKind::start(const Destination& destination) {
  static const Destination* known = nullptr;
  if (known) return;
  known = new Destination(destination);
  pthread_atfork(nullptr, nullptr, [] {
    if (kind_count.exchange(0) > 0) std::ranges::for_each(kinds, &StepKind::forget);
  });
  std::atexit([] {
    if (!has_skipped) return;
    FileWriter file(*known, getpid(), 0);
    write_skipped(file);
  });
}

void StepKind::forget() {
  if (key_.exchange(0) == 0) return;
  steps_ = full_until_ = duration_ns_ = skipped_ = skipped_ns_ = 0;
  layers_ = operators_ = 0;
  varies_ = has_ranges_ = false;
}

StepKind& StepKind::of(std::uint64_t key, std::uint64_t root) {
  const auto find = [](std::uint64_t wanted, std::size_t limit) -> StepKind* {
    wanted = scrambled(wanted) | 1U;
    for (auto at = wanted / 2;; ++at) {
      StepKind& kind = kinds[at % kinds.size()];
      auto found = kind.key_.load(std::memory_order_relaxed);
      if (found == 0 && kind_count >= limit) return nullptr;
      if (found == 0 && kind.key_.compare_exchange_strong(found, wanted)) ++kind_count;
      if (found == 0 || found == wanted) return &kind;
    }
  };
  StepKind* kind = find(key, max_kinds);
  kind = kind ? kind : find(root, max_kinds + max_kinds / 2);
  return kind ? *kind : *find(0, kinds.size());
}

bool StepKind::is_new() const {
  constexpr std::int64_t max_stride = 1 << 14;
  return steps_.load(std::memory_order_relaxed) < 2 && Schedule::current().stride() <= max_stride;
}

Level StepKind::next_level() {
  constexpr std::int64_t bare_period = 8;
  const auto number = steps_.fetch_add(1, std::memory_order_relaxed);
  const auto steady = number - first_full_steps();
  if (steady < 0 || number < full_until_.load(std::memory_order_relaxed)) return Level::full;
  // A short run has no step to spare.
  if (steady < bare_period) return Level::layers;
  if (is_drawn(steady, varies_.load(std::memory_order_relaxed) ? 16 : 64)) return Level::full;
  return is_drawn(steady + 1000 * bare_period, bare_period) ? Level::bare : Level::layers;
}

// Steps stay full until two in a row have done the same. Up to a limit: where the work never settles, as with a cache
// that grows, that makes the figures of a short run exact.
void StepKind::learn(const Outcome& outcome) {
  constexpr std::int64_t max_unsettled_steps = 32;
  const auto steps = steps_.load(std::memory_order_relaxed);
  duration_ns_.store(outcome.duration_ns, std::memory_order_relaxed);
  if (outcome.has_ranges) has_ranges_ = true;
  if (outcome.compiled) layers_ = operators_ = 0;
  if (outcome.compiled || (outcome.failed && outcome.level == Level::full)) full_until_ = steps + 1;
  if (outcome.compiled || outcome.failed || outcome.level == Level::bare) return;
  const bool is_first = layers_ == 0;
  bool differs = layers_.exchange(outcome.layers) != outcome.layers;
  if (outcome.level == Level::full) differs |= operators_.exchange(outcome.operators) != outcome.operators;
  if (!differs) return;
  const bool was_known = !is_first && steps > first_full_steps() && varies_.exchange(true);
  if (!was_known || steps < first_full_steps() + max_unsettled_steps) full_until_ = steps + 1;
}

void StepKind::skip(std::int64_t duration_ns) {
  skipped_ns_.fetch_add(duration_ns, std::memory_order_relaxed);
  skipped_.fetch_add(1);
  has_skipped = true;
}

void StepKind::write_skipped(FileWriter& file) {
  if (!has_skipped.load(std::memory_order_relaxed) || !has_skipped.exchange(false)) return;
  for (auto& kind : kinds) {
    if (kind.skipped_.load(std::memory_order_relaxed) == 0) continue;
    file.append_numbers(RecordType::skipped, kind.id(), 0, kind.skipped_.exchange(0), kind.skipped_ns_.exchange(0));
  }
}

}  // namespace layerprof::recording
