#include "aggregators/models/step_choice.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "aggregators/base/statistics.h"

namespace layerprof {
namespace {

// Steps that share a key are similar. An empty optional stands for any value.
using SimilarityKey = std::tuple<std::size_t, std::uint64_t, std::optional<std::uint64_t>, std::optional<std::size_t>,
                                 std::optional<std::int64_t>>;

// Returns the step's keys, from the strictest to the loosest.
std::array<SimilarityKey, 6> similarity_keys_of(const StepSummary& step) {
  const auto variant = step.variant;
  const auto kind = step.detail.kind;
  const auto any = std::nullopt;
  const auto arguments = step.detail.arguments;
  return {{{variant, kind, arguments, step.series, step.layer_calls},
           {variant, kind, arguments, any, step.layer_calls},
           {variant, kind, any, step.series, step.layer_calls},
           {variant, kind, any, any, step.layer_calls},
           {variant, kind, any, any, any},
           {variant, 0, any, any, any}}};
}

// These are the fully recorded steps of one key that have the lowest penalty.
struct WorkSources {
  std::pair<ExclusionReason, bool> penalty;  // The bool is true for a warm-up step.
  StepIndices ordinary;
  StepIndices slow;

  const StepIndices& for_step(bool is_slow) const {
    return ordinary.empty() || (is_slow && !slow.empty()) ? slow : ordinary;
  }
};
using WorkSourceIndex = std::map<SimilarityKey, WorkSources>;

WorkSourceIndex index_full_steps(const RunScan& scan, const StepIndices& all, std::size_t warmup,
                                 const std::function<bool(std::size_t)>& is_slow) {
  WorkSourceIndex by_key;
  for (std::size_t at = 0; at < all.size(); ++at) {
    const StepSummary& step = scan.steps[all[at]];
    if (step.detail.level != Level::full) continue;
    const std::pair penalty{step.exclusion, at < warmup};
    for (const auto& key : similarity_keys_of(step)) {
      WorkSources& best = by_key.try_emplace(key, WorkSources{penalty}).first->second;
      if (penalty < best.penalty) best = {penalty};
      if (penalty == best.penalty) (is_slow(all[at]) ? best.slow : best.ordinary).push_back(all[at]);
    }
  }
  return by_key;
}

// A low penalty matters more than similarity. A warm-up step, or a step that compiled or whose kernels were not traced,
// is the last resort however similar it is.
const WorkSources* best_work_sources(const WorkSourceIndex& by_key, const StepSummary& step) {
  const WorkSources* best = nullptr;
  for (const auto& key : similarity_keys_of(step)) {
    const auto found = by_key.find(key);
    if (found != by_key.end() && (!best || found->second.penalty < best->penalty)) best = &found->second;
  }
  return best;
}

std::size_t nearest_step_in_time(const RunScan& scan, const StepIndices& steps, std::int64_t time_ns) {
  const auto begin_ns = [&](std::size_t index) { return scan.steps[index].begin_ns; };
  const auto next = std::ranges::lower_bound(steps, time_ns, {}, begin_ns);
  if (next == steps.begin()) return *next;
  return next == steps.end() || time_ns - begin_ns(next[-1]) <= begin_ns(*next) - time_ns ? next[-1] : *next;
}

}  // namespace

StepIndices even_sample(const RunScan& scan, const StepIndices& steps, double (StepSummary::*stride_of)() const) {
  if (steps.empty()) return {};
  const auto stride = [&](std::size_t index) { return (scan.steps[index].*stride_of)(); };
  const double widest = stride(std::ranges::max(steps, {}, stride));
  StepIndices kept;
  double due = 0.5;  // A step is kept each time this sum reaches 1. The initial half rounds the count to the nearest.
  for (const auto index : steps) {
    due += stride(index) / widest;
    if (due >= 1) kept.push_back(index);
    due -= std::floor(due);
  }
  return kept;
}

std::map<std::size_t, std::size_t> work_sources_of(const RunScan& scan, const StepIndices& all, std::size_t warmup,
                                                   const StepIndices& timed,
                                                   const std::function<bool(std::size_t)>& is_slow) {
  const WorkSourceIndex by_key = index_full_steps(scan, all, warmup, is_slow);
  std::map<std::size_t, std::size_t> sources;
  for (const auto index : timed) {
    const StepSummary& step = scan.steps[index];
    if (step.detail.level == Level::full) {
      sources[index] = index;
    } else if (step.is_unprofiled) {
      continue;  // The step has no layers that could take the work of another step.
    } else if (const WorkSources* best = best_work_sources(by_key, step)) {
      sources[index] = nearest_step_in_time(scan, best->for_step(is_slow(index)), step.begin_ns);
    }
  }
  return sources;
}

std::optional<Drift> drift_of(std::span<const double> durations_ns) {
  // The medians must differ by this ratio. To rule out noise, the interquartile ranges must not overlap either.
  constexpr double min_ratio = 1.25;
  const auto tenth = Drift::steps_at_each_end(durations_ns.size());
  if (tenth == 0) return std::nullopt;
  const auto quantile_of = [](std::span<const double> part, double fraction) {
    std::vector<double> sorted(part.begin(), part.end());
    std::ranges::sort(sorted);
    return quantile(sorted, fraction);
  };
  const auto first = durations_ns.first(tenth);
  const auto last = durations_ns.last(tenth);
  const Drift drift{quantile_of(first, 0.5), quantile_of(last, 0.5)};
  const bool is_clear =
      drift.late_ns > min_ratio * drift.early_ns && quantile_of(last, 0.25) > quantile_of(first, 0.75);
  return is_clear ? std::optional(drift) : std::nullopt;
}

}  // namespace layerprof
