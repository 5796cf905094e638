// Tells a model's slow steps from its ordinary ones, and works out which layers the extra time was in.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "aggregators/models/step_choice.h"

namespace layerprof {

// A step is slow if it takes more than twice as long as a typical step of its model. An engine's steps differ in
// size, so there the limit grows with a step's size.
class SlowStepRule {
 public:
  // `steps` is an even sample of the model's steady steps, and is not empty. `scan` must outlive the rule.
  SlowStepRule(const RunScan& scan, const StepIndices& steps);

  double threshold_ns() const;
  // Returns the time that a slow step took beyond a typical step, and 0 for an ordinary step.
  double excess_ns(std::size_t step) const;
  bool is_slow(std::size_t step) const { return excess_ns(step) > 0; }

 private:
  double size_ratio(const StepSummary& step) const;

  const RunScan& scan_;
  BatchTotals typical_batch_;  // This is set only for an engine's steps.
  double typical_ns_ = 0;
  double typical_full_ns_ = 0;    // the typical time of a fully recorded step, which is longer
  double typical_layers_ns_ = 0;  // the same for a layers-only step, if such steps are rare
};

// This row of a model holds the excess of slow steps that have no layers and resemble no step that has.
inline constexpr std::string_view unattributed_stalls_name = "(stalls in steps recorded without layers)";
// This name is listed among the layers of slow steps, for the part of the excess that was no layer's fault.
inline constexpr std::string_view processor_waits_name = "waits for a processor";

// Collects the time of each layer in slow steps. Layers are identified by numbers of the caller's choice.
class SlowLayerTimes {
 public:
  // The step stands for `steps` slow steps. `row` is its place in SlowSteps::slowest, if it is listed there.
  // `wait_ns` is the part of the duration in which a thread waited for a processor.
  void add(std::size_t layer, double duration_ns, double wait_ns, double steps, std::optional<std::size_t> row);

  // Adds the excess of one layer to the totals and to the rows of `slow`.
  void add_excess(std::size_t layer, const Layer& figures, SlowSteps& slow) const;

 private:
  struct Time {
    double duration_ns = 0;
    double wait_ns = 0;
  };
  struct Times {
    Time total;
    double steps = 0;
    std::map<std::size_t, Time> by_row;
  };
  std::map<std::size_t, Times> times_;
};

// Moves `wait_ns` of the excess of the unattributed stalls to the waits for a processor.
void move_stalls_to_waits(SlowSteps& slow, double wait_ns);

// Sorts the layers by their excess, and drops the layers whose share of the excess is negligible.
void keep_main_layers(SlowSteps& slow);

}  // namespace layerprof
