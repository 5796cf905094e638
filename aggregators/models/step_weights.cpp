#include "aggregators/models/step_weights.h"

#include <algorithm>

#include "layerprof/base/text.h"

namespace layerprof {
namespace {

// Two slow steps are taken to have the same cause if their durations are within this factor.
constexpr double max_similar_ratio = 1.5;
// Skipped steps may be this much slower than the recorded sample by chance. More than that is a stall that the sample
// missed.
constexpr double max_sampling_error = 0.1;

class StepWeigher {
 public:
  StepWeigher(const RunScan& scan, const SteadySteps& steps, const SlowStepRule& rule, WeighBy by)
      : scan_(scan), steps_(steps), rule_(rule), by_(by) {
    for (const auto index : steps.with_layers) {
      result_.weights[index] = 1;
      (rule.is_slow(index) ? slow_ : ordinary_).push_back(index);
    }
    std::ranges::sort(slow_, {}, [&](auto index) { return duration_ns(index); });
    for (const auto index : ordinary_) ordinary_ns_ += duration_ns(index);
  }

  StepWeights run() {
    add_other_steps();
    if (steps_.skipped > 0) add_skipped_steps();
    share_ordinary_time();
    for (const auto& [index, weight] : result_.weights) result_.total_ns += weight * duration_ns(index);
    for (const auto& [index, excess_ns] : result_.unattributed_ns) result_.total_ns += excess_ns;
    result_.total_ns += result_.unattributed_skipped_ns;
    return std::move(result_);
  }

 private:
  double duration_ns(std::size_t index) const { return scan_.steps[index].duration_ns(); }
  double skipped_beside(std::size_t index) const { return scan_.steps[index].stride() - 1; }

  // Each slow step without layers adds an equal weight to the similar steps, which form a range of `slow_`. Only the
  // ends of each range are recorded, and summed afterwards, so that the time is not quadratic in the number of steps.
  void add_other_steps() {
    std::vector<double> time_before_ns{0};
    for (const auto index : slow_) time_before_ns.push_back(time_before_ns.back() + duration_ns(index));
    std::vector<double> weight_changes(slow_.size() + 1);
    std::vector<double> suggested_changes(slow_.size() + 1);
    const auto place_of = [&](double wanted_ns) {
      return std::ranges::lower_bound(slow_, wanted_ns, {}, [&](auto index) { return duration_ns(index); }) -
             slow_.begin();
    };
    for (const auto index : steps_.others) {
      const double own_ns = duration_ns(index);
      const double excess_ns = rule_.excess_ns(index);
      const auto first = place_of(own_ns / max_similar_ratio);
      const auto end = place_of(own_ns * max_similar_ratio);
      if (excess_ns > 0 && first < end) {
        const double weight = by_ == WeighBy::time ? share_of(own_ns, time_before_ns[end] - time_before_ns[first])
                                                   : 1 / static_cast<double>(end - first);
        weight_changes[first] += weight;
        weight_changes[end] -= weight;
        suggested_changes[first] += weight * skipped_beside(index);
        suggested_changes[end] -= weight * skipped_beside(index);
        continue;
      }
      if (excess_ns > 0) result_.unattributed_ns[index] = excess_ns;
      to_share_ns_ += own_ns - excess_ns;
      steps_to_share_ += 1;
    }
    double weight = 0;
    double suggested = 0;
    for (std::size_t at = 0; at < slow_.size(); ++at) {
      weight += weight_changes[at];
      suggested += suggested_changes[at];
      suggested_[slow_[at]] = skipped_beside(slow_[at]) + std::max(suggested, 0.0);
      result_.weights[slow_[at]] += weight;
    }
  }

  // A slow step that was recorded at a stride of 10 suggests nine more that were skipped. The total time of the skipped
  // steps says how many such slow steps there can really have been.
  void add_skipped_steps() {
    const auto skipped = static_cast<double>(steps_.skipped);
    const double ordinary_mean_ns = share_of(ordinary_ns_, static_cast<double>(ordinary_.size()));
    const auto suggested = [&](std::size_t index) { return suggested_.at(index); };
    double suggested_steps = 0;
    double suggested_ns = 0;
    for (const auto index : slow_) {
      suggested_steps += suggested(index);
      suggested_ns += suggested(index) * duration_ns(index);
    }
    constexpr double max_factor = 2;  // Any excess beyond this factor is left to the unattributed stalls.
    const double excess_ns = steps_.skipped_ns - skipped * ordinary_mean_ns;
    const double factor =
        std::min(std::clamp(share_of(excess_ns, suggested_ns - suggested_steps * ordinary_mean_ns), 0.0, max_factor),
                 std::min(share_of(skipped, suggested_steps), share_of(steps_.skipped_ns, suggested_ns)));
    for (const auto index : slow_) result_.weights[index] += factor * suggested(index);
    result_.skipped_slow_steps = factor * suggested_steps;
    result_.skipped_slow_ns = factor * suggested_ns;

    const double rest_steps = skipped - result_.skipped_slow_steps;
    const double rest_ns = steps_.skipped_ns - result_.skipped_slow_ns;
    if (const double stalls_ns = rest_ns - rest_steps * ordinary_mean_ns;
        stalls_ns > max_sampling_error * steps_.skipped_ns)
      result_.unattributed_skipped_ns = stalls_ns;
    to_share_ns_ += rest_ns - result_.unattributed_skipped_ns;
    steps_to_share_ += rest_steps;
  }

  // Divides the remaining time among the ordinary steps with layers, or among the slow steps if there are no others.
  void share_ordinary_time() {
    const StepIndices& recipients = ordinary_ns_ > 0 ? ordinary_ : steps_.with_layers;
    double recipients_ns = 0;
    for (const auto index : recipients) recipients_ns += duration_ns(index);
    const double weight = by_ == WeighBy::time ? share_of(to_share_ns_, recipients_ns)
                                               : steps_to_share_ / static_cast<double>(recipients.size());
    for (const auto index : recipients) result_.weights[index] += weight;
  }

  const RunScan& scan_;
  const SteadySteps& steps_;
  const SlowStepRule& rule_;
  WeighBy by_;
  StepIndices ordinary_;  // the ordinary steps with layers
  StepIndices slow_;      // the slow steps with layers, fastest first
  // This is the number of skipped steps that each of those suggests, along with the steps that it stands for.
  std::map<std::size_t, double> suggested_;
  double ordinary_ns_ = 0;
  double to_share_ns_ = 0;  // the time that the ordinary steps with layers must stand for, besides their own
  double steps_to_share_ = 0;
  StepWeights result_;
};

}  // namespace

StepWeights weigh_steps(const RunScan& scan, const SteadySteps& steps, const SlowStepRule& rule, WeighBy by) {
  return StepWeigher(scan, steps, rule, by).run();
}

}  // namespace layerprof
