#include "aggregators/models/overhead.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>

#include "aggregators/base/statistics.h"

namespace layerprof {
namespace {

struct Estimate {
  double mean = 0;
  double margin = 0;
};

// Returns the mean without the highest and the lowest fifth of the values. The 95% margin follows Yuen's method, which
// uses the variance of the winsorised values.
Estimate trimmed_mean(std::vector<double> values) {
  std::ranges::sort(values);
  const auto cut = values.size() / 5;
  const auto middle = std::span(values).subspan(cut, values.size() - 2 * cut);
  const double mean = std::accumulate(middle.begin(), middle.end(), 0.0) / static_cast<double>(middle.size());
  if (middle.size() < 2) return {mean};
  std::ranges::transform(values, values.begin(), [low = middle.front(), high = middle.back()](double value) {
    return std::clamp(value, low, high);
  });
  return {mean, t_critical_95(middle.size() - 1) * std::sqrt(variance_of_mean(values)) *
                    static_cast<double>(values.size()) / static_cast<double>(middle.size())};
}

// This pairs a step with the time that it would have taken at the reference level.
struct ComparedStep {
  const StepSummary* step = nullptr;
  double reference_ns = 0;
};

bool is_baseline(const StepSummary& step) {
  return step.detail.level == Level::timing_only && step.detail.profiler_ns == 0;
}

// The reference level is the more frequent of the two lighter levels, because its steps are the nearest to all others.
Level reference_level(const RunScan& scan, const StepIndices& steady) {
  const auto steps_at = [&](Level level) {
    return std::ranges::count(steady, level, [&](auto index) { return scan.steps[index].detail.level; });
  };
  return steps_at(Level::timing_only) > steps_at(Level::layers) ? Level::timing_only : Level::layers;
}

// Each step is compared with the nearest similar reference steps on both sides, so that the machine's drift cancels.
std::map<Level, std::vector<ComparedStep>> compare_with(Level reference, const RunScan& scan,
                                                        const StepIndices& steady) {
  // An engine's steps are similar only if they compute as many tokens.
  std::map<std::tuple<std::size_t, std::uint64_t, double>, std::vector<const StepSummary*>> by_kind;
  for (const auto index : steady) {
    const StepSummary& step = scan.steps[index];
    // Subsampled steps are recorded in bursts and are not used. The last step of a burst is timing-only because it
    // began late, which is likelier after a slow step, so it would bias the comparison.
    if (step.exclusion <= ExclusionReason::timing_only && step.exclusion != ExclusionReason::compiles &&
        step.detail.stride == 1 && step.duration_ns() > 0)
      by_kind[{step.variant, step.detail.kind, step.batch.tokens}].push_back(&step);
  }
  std::map<Level, std::vector<ComparedStep>> compared;
  const auto is_reference = [&](const StepSummary* step) {
    return step->detail.level == reference && !is_baseline(*step);
  };
  for (const auto& [kind, steps] : by_kind) {
    auto next = std::ranges::find_if(steps, is_reference);
    if (next == steps.end()) continue;
    const StepSummary* before = *next;
    for (auto own = steps.begin(); own != steps.end(); ++own) {
      if (next < own) next = std::find_if(own, steps.end(), is_reference);
      if (next == own) before = *own;
      const StepSummary* after = next == steps.end() ? before : *next;
      compared[(*own)->detail.level].push_back({*own, std::sqrt(before->duration_ns() * after->duration_ns())});
    }
  }
  return compared;
}

// Returns the typical ratio of a step's `time_ns` to its time at the reference level. The margin is relative.
template <typename Time>
Estimate ratio_to_reference(const std::vector<ComparedStep>& steps, const Time& time_ns) {
  std::vector<double> logarithms;
  logarithms.reserve(steps.size());
  for (const auto& [step, reference_ns] : steps) logarithms.push_back(std::log(time_ns(*step) / reference_ns));
  const auto [mean, margin] = trimmed_mean(std::move(logarithms));
  return {std::exp(mean), margin};
}

double time_with_hook_ns(const StepSummary& step) {
  return step.duration_ns() + static_cast<double>(step.detail.profiler_ns.value_or(0));
}

// Names the costs that the estimate lacks. Timing-only steps pay them too, and nothing else in the recording shows
// them.
std::string unmeasured_costs(const RunScan& scan, const std::vector<ComparedStep>& timing_only, bool has_baseline) {
  const auto any_step = [&](const auto& test) { return std::ranges::any_of(timing_only, test, &ComparedStep::step); };
  std::vector<std::string_view> costs;
  if (!any_step([](const StepSummary* step) { return step->detail.profiler_ns.has_value(); }))
    costs.emplace_back("the hook around each step");
  // The cache misses that a hook causes take less time than the hook itself, so they matter only in short steps.
  constexpr double max_negligible_share = 0.02;
  const auto has_costly_hook = [](const ComparedStep& each) {
    return time_with_hook_ns(*each.step) > (1 + max_negligible_share) * each.step->duration_ns();
  };
  if (!has_baseline && 2 * std::ranges::count_if(timing_only, has_costly_hook) > std::ssize(timing_only))
    costs.emplace_back("extra cache misses");
  if (any_step([](const StepSummary* step) { return step->device.has_value(); })) costs.emplace_back("GPU tracing");
  if (!scan.cpu.frames().empty()) costs.emplace_back("stack sampling");
  return fmt::format("{}", fmt::join(costs, " and "));
}

std::optional<double> duration_in_fact_ns(const RunScan& scan, const std::string& key) {
  const auto fact = scan.facts.find(key);
  const double value_ns = fact == scan.facts.end() ? 0 : std::strtod(fact->second.c_str(), nullptr);
  return value_ns > 0 && value_ns < static_cast<double>(max_time_ns) ? std::optional(value_ns) : std::nullopt;
}

}  // namespace

std::optional<Overhead> overhead_of(const RunScan& scan, const StepIndices& steady, std::int64_t unrecorded_steps) {
  // Fewer steps would give a margin that is too wide to be useful. A run has this many after about 40 steps.
  constexpr std::size_t min_steps = 4;
  const Level reference = reference_level(scan, steady);
  auto compared = compare_with(reference, scan, steady);
  auto& timing_only = compared[Level::timing_only];
  const auto is_baseline_step = [](const ComparedStep& each) { return is_baseline(*each.step); };
  std::vector<ComparedStep> baseline;
  std::ranges::copy_if(timing_only, std::back_inserter(baseline), is_baseline_step);
  std::erase_if(timing_only, is_baseline_step);
  if (timing_only.size() < min_steps) return std::nullopt;

  // The levels count by their shares of the run. A step that was only counted costs as much as a timing-only step.
  std::map<Level, double> counts{{Level::timing_only, static_cast<double>(unrecorded_steps)}};
  for (const auto index : steady) counts[scan.steps[index].detail.level] += 1;
  Estimate sum;
  double steps = 0;
  for (const auto& [level, count] : counts) {
    if (compared[level].empty()) continue;
    const auto [mean, margin] = ratio_to_reference(compared[level], time_with_hook_ns);
    sum.mean += count * mean;
    if (level < reference) sum.margin = std::hypot(sum.margin, count * mean * margin);
    steps += count;
  }

  const bool has_baseline = baseline.size() >= min_steps;
  const Estimate without_profiler =
      ratio_to_reference(has_baseline ? baseline : timing_only, std::mem_fn(&StepSummary::duration_ns));
  const double ratio = sum.mean / steps / without_profiler.mean;
  return Overhead{.ratio = ratio,
                  .margin = ratio * std::hypot(without_profiler.margin, sum.margin / sum.mean),
                  .thread_start_ns = duration_in_fact_ns(scan, "thread_start_ns"),
                  .leaves_out = unmeasured_costs(scan, timing_only, has_baseline)};
}

}  // namespace layerprof
