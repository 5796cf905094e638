#include "ledger.h"

#include <algorithm>

namespace layerprof::cpu {
namespace {

namespace names = counter_names;

constexpr double cache_line_bytes = 64;
constexpr double rough_below_ns = 20e6;  // some 20 samples
constexpr std::size_t functions_of_a_layer = 5;
constexpr std::size_t functions_of_a_model = 20;

std::span<const Stay>::iterator stay_at(std::span<const Stay> stays, std::int64_t time_ns) {
  return std::prev(std::ranges::upper_bound(stays.subspan(1), time_ns, {}, &Stay::begin_ns));
}

// The column from which DRAM bytes are estimated, where they are not measured.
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

Ledger::Account& Ledger::account(std::size_t node) {
  if (node >= accounts_.size()) accounts_.resize(node + 1, {std::vector<double>(catalog_.columns().size())});
  return accounts_[node];
}

void Ledger::add(const Window& window, std::span<const Stay> stays, const StepRole& role) {
  is_step_counted_ &= window.is_counted;
  if (role.in_mean && window.is_counted) {
    for (const auto& charge : window.charges) add_charge(charge, stays);
    for (const auto& hit : window.hits) {
      const auto time_ns = window.begin_ns + hit.offset_ns;
      add_charge({time_ns, time_ns, 1, hit.column}, stays);
    }
  }
  const Intervals& compilations = catalog_.compilations(window.task);
  for (const auto& sample : window.samples) {
    const Stay& stay = *stay_at(stays, sample.time_ns);
    const SampledStack stack{sample.frame, compilations.holding(sample.time_ns).has_value()};
    // A compiler calls operators only to learn their shapes.
    const std::string op = stack.in_compilation ? "(compiling)" : stay.op ? *stay.op : "";
    stacks_[{role.is_warm_up, stay.node, op}][sample.frame] += sample.cpu_ns;
    if (!role.is_warm_up && !role.in_mean) continue;
    SampleSums& sums = role.in_mean ? account(stay.node).samples : warm_up_;
    sums.count += 1;
    sums.cpu_ns[stack] += sample.cpu_ns;
    if (sample.origin == Origin::caller) sums.caller_ns.of(frames_.pursuit_of(stack)) += sample.cpu_ns;
  }
}

void Ledger::add_charge(const Charge& charge, std::span<const Stay> stays) {
  if (charge.column == cpu_time_) {
    coverage_.cpu_ns += charge.value;
    if (charge.origin == Origin::child) coverage_.children_ns += charge.value;
    if (charge.origin == Origin::shared) coverage_.shared_ns += charge.value;
  }
  auto stay = stay_at(stays, charge.start_ns);
  if (charge.end_ns == charge.start_ns) {
    account(stay->node).counts[charge.column] += charge.value;
    return;
  }
  const double rate = charge.value / static_cast<double>(charge.end_ns - charge.start_ns);
  for (auto from_ns = charge.start_ns; from_ns < charge.end_ns; ++stay) {
    const auto to_ns =
        std::next(stay) == stays.end() ? charge.end_ns : std::min(std::next(stay)->begin_ns, charge.end_ns);
    account(stay->node).counts[charge.column] += rate * static_cast<double>(to_ns - std::exchange(from_ns, to_ns));
  }
}

void Ledger::close_step(const StepRole& role) {
  const bool is_counted = std::exchange(is_step_counted_, true);
  coverage_.steps += role.in_mean ? 1 : 0;
  coverage_.counted_steps += role.in_mean && is_counted ? 1 : 0;
}

CpuUse Ledger::use_of(const Account& sums, double duration_ns, std::optional<int> threads,
                      std::size_t max_functions) const {
  CpuUse use;
  const auto& columns = catalog_.columns();
  bool has_estimates = false;
  for (std::size_t column = 0; column < columns.size(); ++column) {
    const bool is_exact = columns[column].method == CountMethod::exact;
    const bool is_known = coverage_.counted_steps > 0 && (is_exact || columns[column].total);
    has_estimates |= is_known && !is_exact;
    use.counters.emplace_back(columns[column].name,
                              is_known ? std::optional(sums.counts[column] / coverage_.counted_steps) : std::nullopt);
  }
  if (const auto column = estimate_column(catalog_))
    use.counters.emplace_back(names::dram_estimate, in_bytes(use.counters[*column].second));
  if (!frames_.empty() && coverage_.steps > 0)
    use.samples = frames_.summarize(sums.samples, coverage_.steps, max_functions);
  const auto cpu_ns = use.counter(names::cpu_time);
  if (!cpu_ns) return use;

  const bool is_short = *cpu_ns * coverage_.counted_steps < rough_below_ns;
  use.rough = is_short && (has_estimates || use.samples);
  const auto cycles = use.counter(names::cycles);
  const auto instructions = use.counter(names::instructions);
  if (!is_short && instructions && cycles > 0) use.instructions_per_cycle = *instructions / *cycles;
  if (use.samples) use.waiting_ns = std::min(use.samples->cpu_ns.of(Pursuit::waiting), *cpu_ns);
  if (threads && duration_ns > 0 && !(use.samples && is_short)) {
    // Threads that are not the framework's can take it past what those could do.
    use.parallel_efficiency = std::min((*cpu_ns - use.waiting_ns.value_or(0)) / (duration_ns * *threads), 1.0);
  }
  return use;
}

CpuUse Ledger::use_of(std::size_t node, double duration_ns, std::optional<int> threads) const {
  const Account nothing{std::vector<double>(catalog_.columns().size())};
  return use_of(node < accounts_.size() ? accounts_[node] : nothing, duration_ns, threads, functions_of_a_layer);
}

CpuUse Ledger::total_use(double duration_ns, std::optional<int> threads) const {
  Account total{std::vector<double>(catalog_.columns().size())};
  for (const auto& each : accounts_) {
    std::ranges::transform(total.counts, each.counts, total.counts.begin(), std::plus());
    total.samples += each.samples;
  }
  return use_of(total, duration_ns, threads, functions_of_a_model);
}

std::vector<PlacedStacks> Ledger::stacks(const std::function<std::vector<std::string>(std::size_t)>& path_of) const {
  std::vector<PlacedStacks> placed;
  for (const auto& [place, cpu_ns] : stacks_) {
    const auto& [warm_up, node, op] = place;
    auto& path = placed.emplace_back(PlacedStacks{warm_up, path_of(node), cpu_ns}).path;
    if (!op.empty() && (path.empty() || path.back() != op)) path.push_back(op);  // a layer can be an operator itself
  }
  return placed;
}

std::optional<Samples> Ledger::warm_up_samples() const {
  return frames_.empty() ? std::nullopt : std::optional(frames_.summarize(warm_up_, 1, 0));
}

}  // namespace layerprof::cpu
