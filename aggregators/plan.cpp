#include "plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "generation.h"
#include "layerprof/text.h"
#include "statistics.h"

namespace layerprof {
namespace {

using Indices = std::vector<std::size_t>;

// From the end of a step to the next step of its owner on its thread, less the steps of other models in between.
struct Gap {
  double duration_ns = 0;
  std::optional<double> cpu_ns;
};

class Planner {
 public:
  explicit Planner(const Survey& survey) : survey_(survey), gaps_(survey.steps.size()) {
    plan_.roles.resize(survey.steps.size());
  }

  Plan run() {
    const auto model_of_variant = make_models();
    Indices by_time(survey_.steps.size());
    std::iota(by_time.begin(), by_time.end(), 0);
    std::stable_sort(by_time.begin(), by_time.end(),
                     [&](auto a, auto b) { return step(a).begin_ns < step(b).begin_ns; });
    std::vector<Indices> by_model(plan_.models.size());
    for (const auto index : by_time) {
      plan_.roles[index].model = model_of_variant[step(index).variant];
      by_model[plan_.roles[index].model].push_back(index);
    }
    find_overlaps(by_time);
    follow_owners();
    for (std::size_t model = 0; model < by_model.size(); ++model) measure(plan_.models[model], by_model[model]);
    return std::move(plan_);
  }

 private:
  const StepEntry& step(std::size_t index) const { return survey_.steps[index]; }
  Model& model_of(std::size_t step_index) { return plan_.models[plan_.roles[step_index].model].model; }

  Indices make_models() {
    std::vector<double> total_ns(survey_.variants.size());
    for (const auto& entry : survey_.steps) total_ns[entry.variant] += entry.duration_ns();
    std::map<std::pair<std::size_t, bool>, Indices> by_root;  // replays apart
    for (std::size_t variant = 0; variant < total_ns.size(); ++variant) {
      by_root[{survey_.variants[variant].root, survey_.variants[variant].replayed}].push_back(variant);
    }
    Indices model_of_variant(total_ns.size());
    for (auto& [key, variants] : by_root) {
      const auto [root, replayed] = key;
      std::stable_sort(variants.begin(), variants.end(), [&](auto a, auto b) { return total_ns[a] > total_ns[b]; });
      for (std::size_t rank = 0; rank < variants.size(); ++rank) {
        if (rank <= max_shapes_per_root) {
          Model model{.name = survey_.roots[root].name, .nested = survey_.roots[root].nested, .replayed = replayed};
          if (const int threads = survey_.roots[root].threads; threads > 0) model.threads = threads;
          model.source = survey_.roots[root].source;
          if (rank < max_shapes_per_root) {
            model.input = survey_.variants[variants[rank]].input;
            model.narrow_type = survey_.variants[variants[rank]].narrow_type;
          }
          if (rank == max_shapes_per_root) model.pooled_shapes = static_cast<int>(variants.size() - rank);
          if (const auto session = survey_.sessions.find(survey_.roots[root].instance);
              session != survey_.sessions.end())
            model.session = session->second;
          plan_.models.push_back({std::move(model), variants.size() > max_shapes_per_root});
        }
        model_of_variant[variants[rank]] = plan_.models.size() - 1;
      }
    }
    return model_of_variant;
  }

  // Page faults are counted for a whole process, so they belong to no one step where its threads step at once.
  void find_overlaps(const Indices& by_time) {
    std::map<std::int64_t, std::int64_t> busy_until_ns;
    for (const auto index : by_time) {
      const auto pid = survey_.threads[step(index).thread].pid;
      auto& until_ns = busy_until_ns[pid];
      if (step(index).begin_ns < until_ns) concurrent_pids_.insert(pid);
      until_ns = std::max(until_ns, step(index).end_ns);
    }
  }

  void follow_owners() {
    std::map<std::tuple<std::size_t, std::string_view, std::int64_t>, Indices> by_owner;
    std::vector<double> thread_total_ns(survey_.threads.size());
    std::vector<double> stepped_before_ns;  // on its thread
    for (std::size_t index = 0; index < survey_.steps.size(); ++index) {
      const Root& root = survey_.root_of(step(index));
      // Between two calls of an inner layer lies the rest of the model, which is no pause.
      if (!root.nested && (!root.source || root.source->timing == Timing::timeline))
        by_owner[{step(index).thread, root.owner, root.instance}].push_back(index);
      stepped_before_ns.push_back(thread_total_ns[step(index).thread]);
      thread_total_ns[step(index).thread] += step(index).duration_ns();
    }
    std::vector<Sequence> sequences;
    for (const auto& [owner, steps] : by_owner) {
      for (std::size_t at = 0; at + 1 < steps.size(); ++at) {
        const StepEntry& from = step(steps[at]);
        const StepEntry& to = step(steps[at + 1]);
        if (survey_.is_paused_between(from, to) || (from.device && to.flaw != Flaw::none)) continue;
        if (from.flaw != Flaw::bare && to.flaw == Flaw::bare) continue;  // a profile was written in between
        const double others_ns = stepped_before_ns[steps[at + 1]] - stepped_before_ns[steps[at]] - from.duration_ns();
        Gap gap{std::max(static_cast<double>(to.begin_ns - from.end_ns) - others_ns, 0.0)};
        // A host that waits for a GPU spins, and its own steps end earlier.
        if (from.usage && to.usage && !from.device) {
          gap.cpu_ns = static_cast<double>(to.usage->first.thread_cpu_ns - from.usage->last.thread_cpu_ns) - others_ns;
        }
        gaps_[steps[at]] = gap;
      }
      for (auto& sequence : find_sequences(survey_, steps)) sequences.push_back(std::move(sequence));
    }
    mark_generation(sequences);
  }

  void mark_generation(const std::vector<Sequence>& sequences) {
    std::map<std::size_t, std::vector<const Sequence*>> by_decoder;
    for (const auto& sequence : sequences) {
      for (const auto index : sequence.prefill) model_of(index).phase = "prefill";
      for (const auto index : sequence.decode) model_of(index).phase = "decode";
      gaps_[sequence.decode.back()].reset();  // what follows the last token is no part of making one
      by_decoder[plan_.roles[sequence.decode.front()].model].push_back(&sequence);
    }
    for (const auto& [model, own] : by_decoder) plan_.models[model].model.generation = summarize(own);
  }

  void measure(PlannedModel& planned, const Indices& steps) {
    Model& model = planned.model;
    const auto wanted = static_cast<std::size_t>(survey_.options.warmup.value_or(1));
    const std::size_t warmup = std::min(wanted, steps.size() - 1);
    Indices steady(steps.begin() + static_cast<std::ptrdiff_t>(warmup), steps.end());
    Indices flawed = take_flawed(planned, steps, steady);
    list_times(model, steps, warmup, flawed);
    take_bare(model, steady, flawed);
    model.steps = std::ssize(steady) + model.unprofiled_steps;
    model.warmup_steps = static_cast<std::int64_t>(warmup);
    planned.first_begin_ns = step(steps.front()).begin_ns;
    planned.last_end_ns = step(steps.back()).end_ns;
    model.first_step_ns = step(steps.front()).duration_ns();

    std::vector<double> durations_ns;
    SpreadMeter meter(steady.size(), steady.size());
    for (const auto index : steady) {
      plan_.roles[index].steady_index = durations_ns.size();
      meter.add(durations_ns.size(), step(index).duration_ns());
      durations_ns.push_back(step(index).duration_ns());
    }
    model.spread = meter.spread();
    Indices kept;
    for (const auto at : middle_indices(durations_ns)) kept.push_back(steady[at]);
    take_means(model, kept);
    measure_gaps(model, steady);
    for (const auto index : steps) model.total_ns += step(index).duration_ns();
    for (const auto index : flawed) model.total_ns += model.duration_ns - step(index).duration_ns();
    for (const auto index : kept) {
      if (planned.device || !step(index).device) continue;
      planned.device = step(index).device;
      planned.pid = survey_.threads[step(index).thread].pid;
    }
  }

  void list_times(Model& model, const Indices& steps, std::size_t warmup, const Indices& flawed) const {
    constexpr std::size_t max_stretches = 500;
    const std::set<std::size_t> apart(flawed.begin(), flawed.end());
    const auto add = [&](std::size_t at) {
      const StepEntry& entry = step(steps[at]);
      model.step_times.push_back({static_cast<std::int64_t>(at + 1), entry.duration_ns(),
                                  at < warmup                  ? StepKind::warm_up
                                  : !apart.contains(steps[at]) ? StepKind::steady
                                  : entry.flaw == Flaw::bare   ? StepKind::bare
                                                               : StepKind::left_out});
    };
    if (!model.has_steps()) return;
    const auto stretch = std::max<std::size_t>((steps.size() + max_stretches - 1) / max_stretches, 2);
    for (std::size_t first = 0; first < steps.size(); first += stretch) {
      const auto part = std::span(steps).subspan(first, std::min(stretch, steps.size() - first));
      const auto [fastest, slowest] =
          std::ranges::minmax_element(part, {}, [&](auto index) { return step(index).duration_ns(); });
      for (const auto each : std::set{fastest, slowest}) add(first + (each - part.begin()));
    }
  }

  // Leaves the least flawed steps in `steady`, and gives the others.
  Indices take_flawed(PlannedModel& planned, const Indices& all, Indices& steady) {
    const bool on_gpu = std::ranges::any_of(all, [&](auto index) { return step(index).device.has_value(); });
    const auto flaw = [&](std::size_t index) {
      return on_gpu || step(index).flaw != Flaw::untraced ? step(index).flaw : Flaw::none;
    };
    for (const auto index : steady) {
      plan_.roles[index].counters_hold =
          planned.model.pooled_shapes == 0 && (flaw(index) == Flaw::none || flaw(index) == Flaw::exact);
    }
    planned.flaw = flaw(std::ranges::min(steady, {}, flaw));
    const auto rest =
        std::stable_partition(steady.begin(), steady.end(), [&](auto index) { return flaw(index) == planned.flaw; });
    Indices flawed(rest, steady.end());
    steady.erase(rest, steady.end());
    return flawed;
  }

  // Those with larger or smaller inputs than any that was profiled did other work, and give no figure.
  void take_bare(Model& model, const Indices& steady, Indices& flawed) const {
    const auto size = [&](std::size_t index) { return step(index).input_elements; };
    const auto sizes = std::ranges::minmax(steady, {}, size);
    std::vector<double> durations_ns;
    for (const auto index : flawed) {
      if (step(index).flaw == Flaw::bare && size(sizes.min) <= size(index) && size(index) <= size(sizes.max))
        durations_ns.push_back(step(index).duration_ns());
    }
    model.unprofiled_steps =
        static_cast<std::int64_t>(std::erase_if(flawed, [&](auto index) { return step(index).flaw == Flaw::bare; }));
    model.left_out_steps = std::ssize(flawed);
    const auto kept = middle_indices(durations_ns);
    for (const auto at : kept)
      model.unprofiled_ns = model.unprofiled_ns.value_or(0) + durations_ns[at] / static_cast<double>(kept.size());
  }

  void take_means(Model& model, const Indices& kept) {
    model.page_faults = model.system_ns = 0;
    for (const auto index : kept) {
      plan_.roles[index].in_mean = true;
      model.duration_ns += step(index).duration_ns();
      const auto change = [&](std::int64_t Usage::*counter) -> std::optional<double> {
        const auto& usage = step(index).usage;
        if (!usage || usage->last.*counter < usage->first.*counter) return std::nullopt;
        return static_cast<double>(usage->last.*counter - usage->first.*counter) / static_cast<double>(kept.size());
      };
      const bool concurrent = concurrent_pids_.contains(survey_.threads[step(index).thread].pid);
      add_known(model.page_faults, change(concurrent ? &Usage::thread_faults : &Usage::process_faults));
      add_known(model.system_ns, change(&Usage::thread_system_ns));
    }
    model.duration_ns /= static_cast<double>(kept.size());
    // Three dimensions may as well be an image's channels or a sequence's positions first, and one a single sample.
    const auto rank = model.input ? model.input->shape.size() : 0;
    if ((rank == 2 || rank > 3 || (rank > 0 && survey_.facts.contains("batches"))) && !model.nested &&
        model.duration_ns > 0) {
      model.inputs_per_s = static_cast<double>(model.input->shape.front()) * 1e9 /
                           std::max(model.unprofiled_ns.value_or(model.duration_ns), 1e-3);
    }
  }

  void measure_gaps(Model& model, const Indices& steady) {
    Indices followed;
    std::vector<double> durations_ns;
    for (const auto index : steady) {
      if (!gaps_[index]) continue;
      followed.push_back(index);
      durations_ns.push_back(gaps_[index]->duration_ns);
    }
    if (followed.empty()) return;
    double total_ns = 0;
    std::optional<double> cpu_ns = 0;
    const auto kept = middle_indices(durations_ns);
    for (const auto at : kept) {
      plan_.roles[followed[at]].gap_in_mean = true;
      total_ns += durations_ns[at];
      add_known(cpu_ns, gaps_[followed[at]]->cpu_ns);
    }
    std::sort(durations_ns.begin(), durations_ns.end());
    BetweenSteps between{std::ssize(kept), total_ns / static_cast<double>(kept.size()), quantile(durations_ns, 0.5)};
    if (cpu_ns && total_ns > 0) between.busy_share = std::clamp(*cpu_ns / total_ns, 0.0, 1.0);
    model.between = between;
  }

  const Survey& survey_;
  Plan plan_;
  std::vector<std::optional<Gap>> gaps_;  // after each step
  std::set<std::int64_t> concurrent_pids_;
};

}  // namespace

Plan plan_models(const Survey& survey) { return Planner(survey).run(); }

}  // namespace layerprof
