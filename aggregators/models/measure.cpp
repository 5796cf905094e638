#include "aggregators/models/measure.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "aggregators/base/check.h"
#include "aggregators/models/overhead.h"
#include "aggregators/models/reference_times.h"
#include "aggregators/models/step_classes.h"
#include "aggregators/models/step_means.h"
#include "aggregators/models/step_sizes.h"
#include "aggregators/models/step_times.h"

namespace layerprof {
namespace {

StepIndices steps_except(StepIndices steps, StepIndices unwanted) {
  std::ranges::sort(unwanted);
  std::erase_if(steps, [&](auto index) { return std::ranges::binary_search(unwanted, index); });
  return steps;
}

// In this class, the timed steps are those whose layers give the model's times: `measured_.steady.with_layers`.
class ModelMeasurer {
 public:
  ModelMeasurer(const MeasureContext& context, const StepIndices& steps, PlannedModel& planned,
                std::vector<StepRole>& roles)
      : context_(context),
        scan_(context.scan),
        steps_(steps),
        classes_(classify_steps(context.scan, steps)),
        planned_(planned),
        model_(planned.model),
        roles_(roles) {}

  void run() {
    count_steps();
    mark_warmup_and_counted_steps();
    measure_times();
    model_.reference_blocks_ns = reference_blocks_ns(scan_, classes_.after_warmup);
    measure_usage();
    measure_gaps();
    measure_drift();
    measure_throughput();
    find_device();
    const std::int64_t full_steps = assign_work_weights();
    describe_sampling(full_steps);
    sum_total_time();
  }

 private:
  const StepSummary& step(std::size_t index) const { return scan_.steps[index]; }
  const StepIndices& timed_steps() const { return measured_.steady.with_layers; }

  std::vector<double> durations_of(const StepIndices& steps) const {
    std::vector<double> durations_ns(steps.size());
    std::ranges::transform(steps, durations_ns.begin(), [&](auto index) { return step(index).duration_ns(); });
    return durations_ns;
  }

  StepIndices merged_by_time(StepIndices steps, const StepIndices& more) const {
    steps.insert(steps.end(), more.begin(), more.end());
    std::ranges::stable_sort(steps, {}, [&](auto index) { return step(index).begin_ns; });
    return steps;
  }

  void count_steps() {
    planned_.exclusion = classes_.mildest_exclusion;
    planned_.first_begin_ns = step(steps_.front()).begin_ns;
    planned_.last_end_ns = step(steps_.back()).end_ns;
    planned_.steps_without_operators = static_cast<double>(
        std::ranges::count_if(steps_, [&](auto index) { return step(index).detail.level != Level::full; }));
    model_.first_step_ns = step(steps_.front()).duration_ns();
    model_.warmup_steps = static_cast<std::int64_t>(classes_.warmup);
    model_.left_out_steps = std::ssize(classes_.excluded);
    model_.unprofiled_steps = classes_.unprofiled_count;
    model_.steps = capped_sum(std::ssize(classes_.best) + classes_.unprofiled_count + std::ssize(classes_.timing_only),
                              classes_.skipped.count);
  }

  // Exact GPU counting disturbs a step's times, but its counts are valid. The steps of a pooled model differ in shape,
  // so the counts of one step say nothing about the others.
  void mark_warmup_and_counted_steps() {
    for (const auto index : std::span(steps_).first(classes_.warmup)) roles_[index].is_warm_up = true;
    for (const auto index : classes_.after_warmup) {
      const ExclusionReason exclusion = effective_exclusion(step(index), classes_.on_gpu);
      roles_[index].has_valid_counts = model_.pooled_shapes == 0 && step(index).detail.level != Level::timing_only &&
                                       (exclusion == ExclusionReason::none || exclusion == ExclusionReason::exact);
    }
  }

  void measure_times() {
    const auto numbers = number_steps(scan_, steps_, classes_.skipped.unrecorded);
    if (model_.has_steps())
      model_.step_times = list_step_times(scan_, steps_, numbers, classes_.warmup, classes_.others);

    const StepIndices recorded = merged_by_time(classes_.best, classes_.timing_only);
    measured_.even = even_sample(scan_, recorded);
    measured_.even_with_layers = even_sample(scan_, classes_.best, &StepSummary::layers_stride);
    measured_.unprofiled = even_sample(scan_, classes_.comparable_unprofiled);
    measured_.all_unprofiled.with_layers = classes_.comparable_unprofiled;
    const SlowStepRule rule(scan_, merged_by_time(measured_.even, measured_.unprofiled));
    choose_timed_steps(recorded, rule);
    LAYERPROF_CHECK(!timed_steps().empty());
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      if (rule.is_slow(steps_[at])) measured_.numbers[steps_[at]] = numbers[at];
    }
    take_step_means(scan_, measured_, rule, planned_, roles_);
    make_unprofiled_mean_exact();
  }

  // `recorded` are the steady steps that have a duration of their own, apart from unprofiled steps.
  void choose_timed_steps(const StepIndices& recorded, const SlowStepRule& rule) {
    find_work_sources(measured_.even_with_layers, rule);
    if (classes_.on_gpu) {
      // The host's time in a skipped step says nothing about the GPU's time, so only the even sample counts.
      measured_.weigh_by = WeighBy::count;
      measured_.steady = {measured_.even_with_layers, steps_except(measured_.even, classes_.best)};
      if (is_engine_step(scan_, step(steps_.front()))) measured_.steady.paused = paused_steps_beside(recorded);
      return;
    }
    measured_.weigh_by = WeighBy::time;
    StepIndices stalls = worst_stalls_outside(measured_.even_with_layers, rule);
    find_work_sources(stalls, rule);
    const StepIndices timed = merged_by_time(measured_.even_with_layers, stalls);
    measured_.steady = {timed, steps_except(recorded, timed)};
    // An engine such as ONNX Runtime profiles a session's first runs, so any skipped steps were unprofiled ones.
    SteadySteps& subsampled = classes_.unprofiled_count == 0 ? measured_.steady : measured_.all_unprofiled;
    subsampled.skipped = classes_.skipped.count;
    subsampled.skipped_ns = classes_.skipped.unrecorded_ns;
  }

  // Returns the paused steps of an even sample that is taken from those steps and `recorded` together.
  StepIndices paused_steps_beside(const StepIndices& recorded) const {
    StepIndices paused = classes_.others;
    std::erase_if(paused, [&](auto index) { return step(index).exclusion != ExclusionReason::tracing_paused; });
    return steps_except(even_sample(scan_, merged_by_time(recorded, paused)), recorded);
  }

  // Finds the fully recorded step from which each of `steps` takes its work. A step that has no such source is removed
  // from the list, unless no step in the list has one.
  void find_work_sources(StepIndices& steps, const SlowStepRule& rule) {
    auto sources =
        work_sources_of(scan_, steps_, classes_.warmup, steps, [&](auto index) { return rule.is_slow(index); });
    if (!sources.empty()) std::erase_if(steps, [&](auto index) { return !sources.contains(index); });
    work_sources_.merge(sources);
  }

  // The even sample of a subsampled run omits most early steps. The worst stalls among those keep their layers. They
  // are limited to about 1% of the sample, so that they do not distort unweighted figures such as flops.
  StepIndices worst_stalls_outside(const StepIndices& sample, const SlowStepRule& rule) const {
    StepIndices slow = steps_except(classes_.best, sample);
    std::erase_if(slow, [&](auto index) { return !rule.is_slow(index); });
    std::ranges::stable_sort(slow, std::greater(), [&](auto index) { return step(index).duration_ns(); });
    slow.resize(std::min(slow.size(), 1 + sample.size() / 100));
    return slow;
  }

  // On a CPU, the total time of the skipped steps is known. If all unprofiled steps are comparable, their mean can
  // therefore cover all of them and not only a sample.
  void make_unprofiled_mean_exact() {
    if (!model_.unprofiled_ns || classes_.on_gpu ||
        std::ssize(classes_.comparable_unprofiled) != classes_.unprofiled_count)
      return;
    const auto durations_ns = durations_of(classes_.comparable_unprofiled);
    model_.unprofiled_ns = std::reduce(durations_ns.begin(), durations_ns.end(), classes_.skipped.unrecorded_ns) /
                           static_cast<double>(capped_sum(classes_.unprofiled_count, classes_.skipped.count));
  }

  // A step gets the page faults of its whole process, which include those of worker threads. If several threads run
  // steps at once, those faults belong to no single step, so a step gets only the faults of its own thread.
  void measure_usage() {
    const auto steps = static_cast<double>(timed_steps().size());
    model_.page_faults = model_.system_ns = 0;
    for (const auto index : timed_steps()) {
      const auto share_of_mean = [&](std::int64_t Usage::*counter) -> std::optional<double> {
        const auto& usage = step(index).usage;
        if (!usage || usage->last.*counter < usage->first.*counter) return std::nullopt;
        return static_cast<double>(usage->last.*counter - usage->first.*counter) / steps;
      };
      const bool concurrent = context_.concurrent_pids.contains(scan_.threads[step(index).thread].pid);
      add_known(model_.page_faults, share_of_mean(concurrent ? &Usage::thread_faults : &Usage::process_faults));
      add_known(model_.system_ns, share_of_mean(&Usage::thread_system_ns));
    }
  }

  void measure_gaps() {
    model_.between = mean_gap(context_.step_gaps, measured_.even);
    for (const auto index : measured_.even) roles_[index].gap_in_mean = context_.step_gaps.gaps[index].has_value();
  }

  void measure_drift() {
    if (model_.pooled_shapes > 0 || model_.nested || is_engine_step(scan_, step(steps_.front()))) return;
    // If the unprofiled steps make up most of the run, only they show how the run ends.
    const bool is_of_unprofiled =
        !measured_.unprofiled.empty() && model_.steps > 2 * std::ssize(measured_.even_with_layers);
    model_.drift = drift_of(durations_of(is_of_unprofiled ? measured_.unprofiled : measured_.even));
    if (model_.drift) model_.drift->is_of_unprofiled = is_of_unprofiled;
  }

  // The input's first dimension is taken as the batch size. Outside a batch sweep, that is unsafe for three dimensions,
  // which may start with an image's channels or a sequence's positions, and for one, which may be a single sample.
  void measure_throughput() {
    const auto dimensions = model_.input ? model_.input->shape.size() : 0;
    const bool starts_with_batch =
        dimensions == 2 || dimensions > 3 || (dimensions > 0 && scan_.facts.contains("batches"));
    if (starts_with_batch && !model_.nested && model_.duration_ns > 0) {
      model_.inputs_per_s = static_cast<double>(model_.input->shape.front()) * 1e9 /
                            std::max(model_.unprofiled_ns.value_or(model_.duration_ns), 1e-3);
    }
  }

  void find_device() {
    const auto first = std::ranges::find_if(timed_steps(), [&](auto index) { return step(index).device.has_value(); });
    if (first == timed_steps().end()) return;
    planned_.device = step(*first).device;
    planned_.pid = scan_.threads[step(*first).thread].pid;
  }

  // Returns the number of fully recorded steps that the model's work comes from.
  std::int64_t assign_work_weights() {
    if (is_engine_step(scan_, step(timed_steps().front())))
      return weigh_engine_work(scan_, steps_, measured_.steady, roles_);
    std::int64_t full_steps = 0;
    for (const auto index : timed_steps()) {
      const auto source = work_sources_.contains(index) ? work_sources_.at(index) : index;
      roles_[index].work_source_differs = step(source).detail.arguments != step(index).detail.arguments;
      if (roles_[source].weight == 0 && step(source).detail.level == Level::full) ++full_steps;
      roles_[source].weight += 1;
    }
    return full_steps;
  }

  void describe_sampling(std::int64_t full_steps) {
    const auto is_layers_only = [&](std::size_t index) { return step(index).detail.level == Level::layers; };
    if (classes_.skipped.count == 0 && classes_.timing_only.empty() &&
        std::ranges::none_of(timed_steps(), is_layers_only))
      return;
    model_.sampling = {.timed_steps = std::ssize(timed_steps()),
                       .full_steps = full_steps,
                       .bare_steps = std::ssize(classes_.timing_only),
                       .skipped_steps = classes_.skipped.count,
                       .overhead = overhead_of(scan_, classes_.after_warmup, classes_.skipped.unrecorded)};
  }

  void sum_total_time() {
    for (const auto index : steps_) model_.total_ns += step(index).duration_ns();
    // A disturbed step counts with the mean time. A step that compiled keeps its time, which the program really pays.
    for (const auto index : classes_.excluded) {
      if (step(index).exclusion != ExclusionReason::compiles)
        model_.total_ns += model_.duration_ns - step(index).duration_ns();
    }
    // On a GPU, the host's time in a skipped step is not the step's time, so such a step counts with the mean too.
    const SkippedSteps& skipped = classes_.skipped;
    model_.total_ns += planned_.device ? static_cast<double>(skipped.count) * model_.duration_ns - skipped.recorded_ns
                                       : skipped.unrecorded_ns;
  }

  const MeasureContext& context_;
  const RunScan& scan_;
  const StepIndices& steps_;
  const StepClasses classes_;
  PlannedModel& planned_;
  Model& model_;
  std::vector<StepRole>& roles_;
  MeasuredSteps measured_;
  std::map<std::size_t, std::size_t> work_sources_;  // maps a timed step to the fully recorded step that gives its work
};

}  // namespace

void measure_model(const MeasureContext& context, const StepIndices& steps, PlannedModel& planned,
                   std::vector<StepRole>& roles) {
  ModelMeasurer(context, steps, planned, roles).run();
}

}  // namespace layerprof
