#include "aggregators/layers/cpu_layer_sums.h"

#include <algorithm>
#include <array>

#include "layerprof/base/text.h"

namespace layerprof::cpu {
namespace {

namespace names = counter_names;

constexpr double cache_line_bytes = 64;
// Less CPU time than this gives fewer than about 20 samples, which is too few for estimates.
constexpr double rough_below_ns = 20e6;
constexpr std::size_t max_functions_per_layer = 5;
constexpr std::size_t max_functions_per_model = 20;

// Returns the column of cache misses if DRAM bytes have to be estimated from it, because they were not measured.
std::optional<std::size_t> estimate_column(const Catalog& catalog) {
  return catalog.column_of(names::dram_reads) ? std::nullopt : catalog.column_of(names::cache_misses);
}

std::optional<double> in_bytes(std::optional<double> lines) {
  return lines ? std::optional(*lines * cache_line_bytes) : std::nullopt;
}

}  // namespace

std::vector<CounterTotal> counter_totals(const Catalog& catalog) {
  auto totals = catalog.columns();
  if (const auto column = estimate_column(catalog)) {
    CounterTotal& estimate = totals.emplace_back(catalog.columns()[*column]);
    estimate.name = names::dram_estimate;
    estimate.total = in_bytes(estimate.total);
  }
  return totals;
}

CpuLayerSums::NodeSums& CpuLayerSums::sums_of(std::size_t node) {
  if (node >= node_sums_.size()) node_sums_.resize(node + 1, {std::vector<double>(catalog_.columns().size())});
  return node_sums_[node];
}

void CpuLayerSums::add(const Window& window, std::span<const LayerInterval> intervals, const StepRole& role,
                       const Intervals& gpu_busy) {
  const bool is_throttled = catalog_.is_throttled(window.begin_ns, window.end_ns);
  const bool is_fully_sampled = !is_throttled && catalog_.is_fully_recorded(window.begin_ns, window.end_ns);
  step_.is_counted &= window.is_counted;
  step_.is_throttled |= is_throttled;
  step_.is_fully_sampled &= is_fully_sampled;
  step_.has_host_time |= window.end_ns > window.begin_ns;
  if (role.in_mean && window.is_counted) {
    if (cpu_time_) waits_.add(window, intervals, *cpu_time_, gpu_busy);
    add_counts(window, intervals, role, is_throttled);
  }
  add_samples(window, intervals, role, is_fully_sampled);
}

// Sampled counters are skipped in a window in which the kernel throttled sampling, because they would be too low.
void CpuLayerSums::add_counts(const Window& window, std::span<const LayerInterval> intervals, const StepRole& role,
                              bool is_throttled) {
  for (const auto& delta : window.deltas) {
    if (!is_throttled || catalog_.columns()[delta.column].method != CountMethod::sampled)
      add_delta(delta, intervals, role);
  }
  for (const auto& hit : window.hits) {
    const auto time_ns = window.begin_ns + hit.offset_ns;
    add_delta({time_ns, time_ns, 1, hit.column}, intervals, role);
  }
}

void CpuLayerSums::add_samples(const Window& window, std::span<const LayerInterval> intervals, const StepRole& role,
                               bool is_fully_sampled) {
  const Intervals& compilations = catalog_.compilations(window.task);
  for (const auto& sample : window.samples) {
    const LayerInterval& interval = *interval_at(intervals, sample.time_ns);
    const SampledStack stack{sample.frame, compilations.holding(sample.time_ns).has_value()};
    // A compiler calls operators only to learn their shapes, so its samples are not attributed to them.
    const char* without_op = role.is_timing_only ? "(timing-only steps)" : "";
    const std::string op = stack.in_compilation ? "(compiling)" : interval.op ? *interval.op : without_op;
    stacks_[{role.is_warm_up, interval.node, op}][sample.frame] += sample.cpu_ns;
    if (!role.is_warm_up && !role.in_mean) continue;
    const auto kept_in = is_fully_sampled ? &NodeSums::samples : &NodeSums::incomplete_samples;
    SampleSums& sums = role.in_mean ? sums_of(interval.node).*kept_in : warm_up_;
    sums.count += 1;
    const double cpu_ns = role.time_weight * sample.cpu_ns;
    sums.cpu_ns[stack] += cpu_ns;
    if (sample.origin == Origin::caller) sums.caller_ns.of(frames_.activity_of(stack)) += cpu_ns;
  }
}

void CpuLayerSums::add_delta(const CounterDelta& delta, std::span<const LayerInterval> intervals,
                             const StepRole& role) {
  const double value = (delta.column == cpu_time_ ? role.time_weight : role.count_weight) * delta.value;
  const bool is_unrelated = delta.origin == Origin::unrelated;
  const auto sum_in = [&](const LayerInterval& interval) -> double& {
    return is_unrelated ? sums_of(interval.node).other_threads_ns : sums_of(interval.node).counts[delta.column];
  };
  if (delta.column == cpu_time_ && !is_unrelated) {
    coverage_.cpu_ns += delta.value;
    if (delta.origin == Origin::child) coverage_.children_ns += delta.value;
    if (delta.origin == Origin::shared) coverage_.shared_ns += delta.value;
  }
  auto interval = interval_at(intervals, delta.start_ns);
  if (delta.end_ns == delta.start_ns) {
    sum_in(*interval) += value;
    return;
  }
  const double rate = value / static_cast<double>(delta.end_ns - delta.start_ns);
  for (auto from_ns = delta.start_ns; from_ns < delta.end_ns; ++interval) {
    const auto to_ns =
        std::next(interval) == intervals.end() ? delta.end_ns : std::min(std::next(interval)->begin_ns, delta.end_ns);
    sum_in(*interval) += rate * static_cast<double>(to_ns - from_ns);
    from_ns = to_ns;
  }
}

void CpuLayerSums::close_step(const StepRole& role) {
  waits_.close_step(role.time_weight);
  const OpenStep step = std::exchange(step_, {});
  // The replay of a CUDA graph outside any layer takes no time on the host, so there is nothing to count in it.
  if (!role.in_mean || !step.has_host_time) return;
  coverage_.steps += 1;
  coverage_.counted_steps += step.is_counted ? 1 : 0;
  coverage_.unthrottled_steps += step.is_counted && !step.is_throttled ? 1 : 0;
  weights_.all += role.time_weight;
  weights_.counted += step.is_counted ? role.time_weight : 0;
  weights_.counted_steps += step.is_counted ? role.count_weight : 0;
  weights_.unthrottled_steps += step.is_counted && !step.is_throttled ? role.count_weight : 0;
  weights_.fully_sampled += step.is_fully_sampled ? role.time_weight : 0;
}

// A stall counts as a wait for a processor, up to the time that its step waited. The rest of the stall gets a
// proportional share of the step's CPU time.
void CpuLayerSums::add_stalls(std::size_t node, const UnattributedStalls& stalls, std::span<const Window> windows) {
  if (!cpu_time_) return;
  const double weight = time_divisor(weights_.counted) / stalls.steady_steps;
  NodeSums& sums = sums_of(node);
  for (const auto& [step, excess_ns] : stalls.excess_ns) {
    const Window& window = windows[step];
    if (!window.is_counted) continue;
    ProcessorWaits waits(processors_);
    waits.add(window, std::array{LayerInterval{window.begin_ns}}, *cpu_time_, {});
    waits.close_step(1);
    const double wait_ns = waits.total_ns(0);
    const auto duration_ns = static_cast<double>(window.end_ns - window.begin_ns);
    const double running_share = share_of(std::max(excess_ns - wait_ns, 0.0), duration_ns - wait_ns);
    sums.stall_wait_ns += weight * std::min(wait_ns, excess_ns);
    for (const auto& delta : window.deltas) {
      if (delta.origin == Origin::unrelated) {
        sums.other_threads_ns += weight * share_of(excess_ns, duration_ns) * delta.value;
      } else if (delta.column == cpu_time_) {
        sums.counts[*cpu_time_] += weight * running_share * delta.value;
      }
    }
  }
}

std::optional<double> CpuLayerSums::processor_wait_ns(std::size_t node, double host_ns) const {
  if (!cpu_time_ || coverage_.counted_steps == 0 || !catalog_.thread_states().are_known()) return std::nullopt;
  const double total_ns = waits_.total_ns(node) + (node < node_sums_.size() ? node_sums_[node].stall_wait_ns : 0);
  return std::min(total_ns / time_divisor(weights_.counted), std::max(host_ns, 0.0));
}

// Fills in `use.counters`. Returns whether any of them is an estimate and not an exact count.
bool CpuLayerSums::add_counter_means(const NodeSums& sums, CpuUse& use) const {
  const auto& columns = catalog_.columns();
  bool has_estimates = false;
  for (std::size_t column = 0; column < columns.size(); ++column) {
    const CountMethod method = columns[column].method;
    const double steps = method == CountMethod::sampled ? weights_.unthrottled_steps : weights_.counted_steps;
    const bool is_exact = method == CountMethod::exact;
    const bool is_known = steps > 0 && method != CountMethod::total && (is_exact || columns[column].total);
    has_estimates |= is_known && !is_exact;
    const double divisor = column == cpu_time_ ? time_divisor(weights_.counted) : steps;
    use.counters.emplace_back(columns[column].name,
                              is_known ? std::optional(sums.counts[column] / divisor) : std::nullopt);
  }
  if (const auto column = estimate_column(catalog_))
    use.counters.emplace_back(names::dram_estimate, in_bytes(use.counters[*column].second));
  return has_estimates;
}

std::optional<Samples> CpuLayerSums::sample_means(const NodeSums& sums, std::size_t max_functions) const {
  if (frames_.empty()) return std::nullopt;
  if (weights_.fully_sampled > 0)
    return frames_.summarize(sums.samples, time_divisor(weights_.fully_sampled), max_functions);
  if (coverage_.steps == 0) return std::nullopt;
  SampleSums all = sums.samples;
  all += sums.incomplete_samples;
  return frames_.summarize(all, coverage_.steps, max_functions);
}

CpuUse CpuLayerSums::use_of(const NodeSums& sums, const Elapsed& elapsed, std::optional<int> threads,
                            std::size_t max_functions) const {
  CpuUse use{.processor_wait_ns = elapsed.processor_wait_ns};
  const bool has_estimates = add_counter_means(sums, use);
  use.samples = sample_means(sums, max_functions);
  const auto cpu_ns = use.counter(names::cpu_time);
  if (!cpu_ns) return use;

  if (catalog_.thread_states().are_known())
    use.other_threads_ns = sums.other_threads_ns / time_divisor(weights_.counted);
  const bool is_short = *cpu_ns * coverage_.unthrottled_steps < rough_below_ns * catalog_.sample_stride();
  use.rough = is_short && (has_estimates || use.samples);
  const auto cycles = use.counter(names::cycles);
  const auto instructions = use.counter(names::instructions);
  if (!is_short && instructions && cycles > 0) use.instructions_per_cycle = *instructions / *cycles;
  if (use.samples) use.waiting_ns = std::min(use.samples->cpu_ns.of(CpuActivity::waiting), *cpu_ns);
  const double running_ns = elapsed.duration_ns - elapsed.processor_wait_ns.value_or(0);
  if (threads && running_ns > 0 && !(use.samples && is_short)) {
    // The CPU time can include threads outside the framework's pool, so the efficiency is capped at 1.
    use.parallel_efficiency = std::min((*cpu_ns - use.waiting_ns.value_or(0)) / (running_ns * *threads), 1.0);
  }
  return use;
}

CpuUse CpuLayerSums::use_of(std::size_t node, const Elapsed& elapsed, std::optional<int> threads) const {
  const NodeSums nothing{std::vector<double>(catalog_.columns().size())};
  return use_of(node < node_sums_.size() ? node_sums_[node] : nothing, elapsed, threads, max_functions_per_layer);
}

CpuUse CpuLayerSums::total_use(const Elapsed& elapsed, std::optional<int> threads) const {
  NodeSums total{std::vector<double>(catalog_.columns().size())};
  for (const auto& each : node_sums_) {
    std::ranges::transform(total.counts, each.counts, total.counts.begin(), std::plus());
    total.other_threads_ns += each.other_threads_ns;
    total.samples += each.samples;
    total.incomplete_samples += each.incomplete_samples;
  }
  return use_of(total, elapsed, threads, max_functions_per_model);
}

std::vector<PlacedStacks> CpuLayerSums::stacks(
    const std::function<std::vector<std::string>(std::size_t)>& path_of) const {
  std::vector<PlacedStacks> placed;
  for (const auto& [place, cpu_ns] : stacks_) {
    const auto& [warm_up, node, op] = place;
    auto& path = placed.emplace_back(PlacedStacks{warm_up, path_of(node), cpu_ns}).path;
    // A layer can itself be an operator, whose name is then not repeated.
    if (!op.empty() && (path.empty() || path.back() != op)) path.push_back(op);
  }
  return placed;
}

std::optional<Samples> CpuLayerSums::warm_up_samples() const {
  return frames_.empty() ? std::nullopt : std::optional(frames_.summarize(warm_up_, 1, 0));
}

}  // namespace layerprof::cpu
