#include "aggregators/models/slow_steps.h"

#include <algorithm>

#include "aggregators/base/statistics.h"
#include "aggregators/models/step_sizes.h"
#include "layerprof/base/text.h"

namespace layerprof {
namespace {

// Ordinary noise on a shared machine stays below this factor.
constexpr double slow_step_factor = 2;
// With fewer steps than this, no step can be called typical.
constexpr std::size_t min_steps_for_typical = 3;

void keep_largest_excesses(std::vector<NamedTime>& layers, double excess_ns) {
  constexpr std::size_t max_layers = 10;
  constexpr double min_share = 0.01;
  std::erase_if(layers, [&](const NamedTime& layer) { return layer.duration_ns < min_share * excess_ns; });
  std::ranges::stable_sort(layers, std::greater(), &NamedTime::duration_ns);
  layers.resize(std::min(layers.size(), max_layers));
}

void add_named_excess(std::vector<NamedTime>& layers, std::string_view name, double excess_ns) {
  auto found = std::ranges::find(layers, name, &NamedTime::name);
  if (found == layers.end()) found = layers.insert(found, {std::string(name), 0});
  found->duration_ns += excess_ns;
}

void add_layer_excess(std::vector<NamedTime>& layers, const std::string& name, double excess_ns, double wait_ns) {
  wait_ns = std::min(wait_ns, std::max(excess_ns, 0.0));
  if (wait_ns > 0) add_named_excess(layers, processor_waits_name, wait_ns);
  layers.push_back({name, excess_ns - wait_ns});
}

BatchTotals median_batch_of(const RunScan& scan, StepIndices steps) {
  BatchTotals median;
  for (const auto size : {&BatchTotals::tokens, &BatchTotals::requests, &BatchTotals::token_pairs}) {
    const auto middle = steps.begin() + (std::ssize(steps) - 1) / 2;
    std::ranges::nth_element(steps, middle, {}, [&](auto index) { return scan.steps[index].batch.*size; });
    median.*size = scan.steps[*middle].batch.*size;
  }
  return median;
}

}  // namespace

SlowStepRule::SlowStepRule(const RunScan& scan, const StepIndices& steps) : scan_(scan) {
  std::vector<double> all_ns;
  std::vector<double> full_ns;
  std::vector<double> rare_layers_ns;
  for (const auto index : steps) {
    const StepSummary& step = scan.steps[index];
    all_ns.push_back(step.duration_ns());
    if (step.detail.level == Level::full && !step.is_unprofiled) full_ns.push_back(step.duration_ns());
    if (step.detail.level == Level::layers && step.detail.layers_period > 1)
      rare_layers_ns.push_back(step.duration_ns());
  }
  std::ranges::sort(all_ns);
  std::ranges::sort(full_ns);
  typical_ns_ = typical_full_ns_ = steps.size() < min_steps_for_typical ? all_ns.back() : quantile(all_ns, 0.5);
  std::ranges::sort(rare_layers_ns);
  typical_layers_ns_ = rare_layers_ns.size() < min_steps_for_typical
                           ? typical_ns_
                           : std::max(typical_ns_, quantile(rare_layers_ns, 0.5));
  if (is_engine_step(scan, scan.steps[steps.front()])) typical_batch_ = median_batch_of(scan, steps);
  if (2 * full_ns.size() > all_ns.size()) return;  // The median already reflects fully recorded steps.
  // Recording operators can make a tiny model several times slower, and that must not pass for a stall. The lower
  // quartile is used because the recorder fully records extra steps just when a model has slowed down.
  typical_full_ns_ = full_ns.size() < min_steps_for_typical ? slow_step_factor * typical_ns_
                                                            : std::max(typical_ns_, quantile(full_ns, 0.25));
}

double SlowStepRule::threshold_ns() const { return slow_step_factor * typical_ns_; }

// No part of a step's work grows faster than its tokens, its requests or its token pairs.
double SlowStepRule::size_ratio(const StepSummary& step) const {
  return std::max({1.0, share_of(step.batch.tokens, typical_batch_.tokens),
                   share_of(step.batch.requests, typical_batch_.requests),
                   share_of(step.batch.token_pairs, typical_batch_.token_pairs)});
}

double SlowStepRule::excess_ns(std::size_t step) const {
  const StepSummary& entry = scan_.steps[step];
  const bool is_full = entry.detail.level == Level::full && !entry.is_unprofiled;
  const double typical_ns = is_full                               ? typical_full_ns_
                            : entry.detail.level == Level::layers ? typical_layers_ns_
                                                                  : typical_ns_;
  return entry.duration_ns() > slow_step_factor * size_ratio(entry) * typical_ns ? entry.duration_ns() - typical_ns_
                                                                                 : 0;
}

void SlowLayerTimes::add(std::size_t layer, double duration_ns, double wait_ns, double steps,
                         std::optional<std::size_t> row) {
  Times& times = times_[layer];
  times.total.duration_ns += steps * duration_ns;
  times.total.wait_ns += steps * wait_ns;
  times.steps += steps;
  if (row) times.by_row[*row] = {duration_ns, wait_ns};
}

void SlowLayerTimes::add_excess(std::size_t layer, const Layer& figures, SlowSteps& slow) const {
  const auto found = times_.find(layer);
  if (found == times_.end()) return;
  const auto& [total, steps, by_row] = found->second;
  const double usual_ns = figures.spread.median_ns;
  add_layer_excess(slow.layers, figures.name, total.duration_ns - steps * usual_ns, total.wait_ns);
  for (const auto& [row, time] : by_row)
    add_layer_excess(slow.slowest[row].layers, figures.name, time.duration_ns - usual_ns, time.wait_ns);
}

void move_stalls_to_waits(SlowSteps& slow, double wait_ns) {
  add_named_excess(slow.layers, unattributed_stalls_name, -wait_ns);
  add_named_excess(slow.layers, processor_waits_name, wait_ns);
}

void keep_main_layers(SlowSteps& slow) {
  keep_largest_excesses(slow.layers, slow.excess_ns);
  for (SlowStep& step : slow.slowest) keep_largest_excesses(step.layers, step.excess_ns);
}

}  // namespace layerprof
