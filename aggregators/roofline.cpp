#include "roofline.h"

#include <algorithm>

namespace layerprof {
namespace {

// Below this share of its time, the roofline does not explain a layer.
constexpr double overhead_share = 0.1;

// A peak of DType::unknown is the user's, and holds for every type.
constexpr DType any_type = DType::unknown;

DType matmul_type(DType operands) {
  switch (operands) {
    case DType::uint8:
    case DType::qint8:
    case DType::quint8:
      return DType::int8;
    default:
      return operands;
  }
}

// Only contractions use the narrow types' instructions; the rest is done in float32 lanes.
DType vector_type(DType operands) { return operands == DType::float64 ? operands : DType::float32; }

template <typename Key>
Key largest(const std::map<Key, double>& amounts) {
  return std::max_element(amounts.begin(), amounts.end(), [](auto& a, auto& b) { return a.second < b.second; })->first;
}

void classify(Roof& roof, double duration_ns, bool compute_dominates) {
  roof.gain_ns = std::max(duration_ns - roof.roofline_ns, 0.0);
  roof.compute_limited = compute_dominates;
  roof.bound = compute_dominates ? Bound::compute : Bound::memory;
  if (roof.roofline_ns == 0 || roof.roofline_ns < overhead_share * duration_ns) roof.bound = Bound::overhead;
}

}  // namespace

Demand Demand::per_step(double steps) const {
  Demand mean = *this;
  for (auto& [dtype, amount] : mean.flops) amount /= steps;
  for (auto& [level, traffic] : mean.activations) traffic = {traffic.read_bytes / steps, traffic.bytes / steps};
  mean.weight_bytes /= steps;
  return mean;
}

std::optional<Roofline> Roofline::choose(const std::vector<Peaks>& measured, std::optional<int> threads,
                                         const Options& options) {
  Peaks peaks{.threads = threads.value_or(0)};
  for (const auto& candidate : measured) {
    if (threads ? candidate.threads == *threads : measured.size() == 1) peaks = candidate;
  }
  if (options.peak_flops) peaks.compute = {{any_type, *options.peak_flops, "--peak-flops"}};
  if (options.peak_bandwidth) peaks.memory = {{"DRAM", std::nullopt, *options.peak_bandwidth, *options.peak_bandwidth}};
  if (peaks.compute.empty() || peaks.memory.empty()) return std::nullopt;
  return Roofline(std::move(peaks));
}

std::optional<double> Roofline::peak_for(DType dtype) const {
  for (const auto& peak : peaks_.compute) {
    if (peak.dtype == dtype || peak.dtype == any_type) return peak.flops_per_s;
  }
  return std::nullopt;
}

std::size_t Roofline::level_for(double bytes) const {
  std::size_t level = 0;
  while (level + 1 < peaks_.memory.size() && bytes > peaks_.memory[level].capacity_bytes.value_or(0)) ++level;
  return level;
}

void Roofline::add(const cost::Cost& cost, Demand& demand) const {
  const Work& work = cost.work;
  if (work.matmul_flops > 0) demand.flops[matmul_type(cost.dtype)] += work.matmul_flops - cost.masked_flops;
  if (work.flops > work.matmul_flops) demand.flops[vector_type(cost.dtype)] += work.flops - work.matmul_flops;
  demand.weight_bytes += cost.weight_bytes;
  const double activation_bytes = work.bytes() - cost.weight_bytes;
  if (activation_bytes <= 0) return;
  auto& traffic = demand.activations[level_for(cost.in_place ? activation_bytes - work.write_bytes : activation_bytes)];
  traffic.read_bytes += work.read_bytes - cost.weight_bytes;
  traffic.bytes += activation_bytes;
}

std::optional<bool> Roofline::is_memory_bound(const Work& work, std::optional<double> peak_flops_per_s) const {
  if (!peak_flops_per_s) return work.bytes() > 0 ? std::optional(true) : std::nullopt;
  return work.flops / *peak_flops_per_s < work.bytes() / peaks_.memory.back().bytes_per_s;
}

std::optional<Roof> Roofline::roof(const Demand& demand, const Work& work, double duration_ns,
                                   double step_weight_bytes) const {
  Roof roof;
  double compute_ns = 0;
  for (const auto& [dtype, flops] : demand.flops) {
    const auto peak = peak_for(dtype);
    if (!peak) return std::nullopt;
    compute_ns += 1e9 * flops / *peak;
  }
  if (!demand.flops.empty()) {
    roof.dtype = largest(demand.flops);
    roof.peak_flops_per_s = peak_for(*roof.dtype);
  }

  auto traffic = demand.activations;
  if (demand.weight_bytes > 0) {
    auto& weights = traffic[level_for(step_weight_bytes)];
    weights.read_bytes += demand.weight_bytes;
    weights.bytes += demand.weight_bytes;
  }
  std::map<std::size_t, double> level_ns;
  double memory_ns = 0;
  for (const auto& [index, moved] : traffic) {
    const MemoryLevel& level = peaks_.memory[index];
    level_ns[index] = 1e9 * std::max(moved.read_bytes / level.read_bytes_per_s, moved.bytes / level.bytes_per_s);
    memory_ns += level_ns[index];
  }
  if (!level_ns.empty()) roof.memory_level = peaks_.memory[largest(level_ns)].name;

  roof.roofline_ns = std::max(compute_ns, memory_ns);
  roof.memory_bound = is_memory_bound(work, roof.peak_flops_per_s);
  classify(roof, duration_ns, compute_ns >= memory_ns);
  return roof;
}

std::optional<Roof> Roofline::total(const Model& model) const {
  if (!model.work) return std::nullopt;
  Roof roof;
  std::map<DType, double> flops;
  double compute_ns = 0;
  for (const auto& layer : model.layers) {
    if (layer.work && !layer.roof) return std::nullopt;
    if (!layer.roof || !layer.work) continue;
    roof.roofline_ns += layer.roof->roofline_ns;
    if (layer.roof->bound == Bound::compute) compute_ns += layer.roof->roofline_ns;
    if (layer.roof->dtype) flops[*layer.roof->dtype] += layer.work->flops;
  }
  if (!flops.empty()) {
    roof.dtype = largest(flops);
    roof.peak_flops_per_s = peak_for(*roof.dtype);
  }
  roof.memory_bound = is_memory_bound(*model.work, roof.peak_flops_per_s);
  classify(roof, model.duration_ns, 2 * compute_ns >= roof.roofline_ns);
  return roof;
}

}  // namespace layerprof
