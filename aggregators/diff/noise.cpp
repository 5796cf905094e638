#include "noise.h"

#include <cmath>
#include <numbers>

#include "../statistics.h"
#include "layerprof/text.h"

namespace layerprof::diff {
namespace {

// Layers count by their time, since the shortest are all Python and slow down in a way of their own; but none so much
// that its own change would be taken for the machine's.
constexpr double max_weight = 0.05;
constexpr double min_witnessed_share = 0.25;
constexpr double normal_reach = 1.96;
constexpr double deviation_per_median_distance = 1.4826;

double mean_ns(const Group& group, Side side) {
  double sum_ns = 0;
  for (const Row* row : group[side]) sum_ns += row->mean_ns[side];
  return sum_ns;
}

std::vector<double> samples_ns(const Group& group, Side side, std::size_t count) {
  std::vector<double> sums_ns(count);
  for (const Row* row : group[side])
    std::ranges::transform(sums_ns, row->samples_ns[side], sums_ns.begin(), std::plus());
  return sums_ns;
}

bool does_same_work(const Row& row) {
  if (row.mean_ns[before] <= 0 || row.mean_ns[after] <= 0) return false;
  const Layer& old_layer = *row.layers[before];
  const Layer& new_layer = *row.layers[after];
  const auto is_near = [](double a, double b) { return std::abs(a - b) <= 0.02 * std::max(a, b); };
  return is_near(old_layer.calls, new_layer.calls) && (!old_layer.work || !new_layer.work ||
                                                       (is_near(old_layer.work->flops, new_layer.work->flops) &&
                                                        is_near(old_layer.work->bytes(), new_layer.work->bytes())));
}

}  // namespace

TimeChange paired_change(const Group& group) {
  TimeChange change{{mean_ns(group, before), mean_ns(group, after)}};
  change.change_ns = change.duration_ns[after] - change.duration_ns[before];
  const auto rounds = (group[before].empty() ? group[after] : group[before]).front()->samples_ns[before].size();
  auto differences_ns = samples_ns(group, after, rounds);
  std::ranges::transform(differences_ns, samples_ns(group, before, rounds), differences_ns.begin(), std::minus());
  change.margin_ns = reach_of_interval(rounds - 1) * std::sqrt(variance_of_mean(differences_ns));
  return change;
}

StoredNoise::StoredNoise(const std::vector<Row>& rows, const Sides<const Model*>& models, bool wants_shift_removed) {
  double witnessed_share = 0;
  for (const Row& row : rows) {
    if (!does_same_work(row)) continue;
    const Sides<double> shares{share_of(row.mean_ns[before], models[before]->duration_ns),
                               share_of(row.mean_ns[after], models[after]->duration_ns)};
    witnessed_share += shares[before];
    witnesses_.emplace_back(&row, std::min({shares[before], shares[after], max_weight}));
  }
  if (witnessed_share >= min_witnessed_share) find_shift();
  removes_shift_ = shift_ && wants_shift_removed;
  for (const Side side : both_sides) {
    if (const auto& peaks = models[side]->peaks; peaks && !models[side]->gpu)
      page_fault_ns_ = std::max(page_fault_ns_, peaks->page_fault_ns.value_or(0));
    block_shifts_[side].resize(rows.front().samples_ns[side].size(), 1);
    for (std::size_t block = 0; removes_shift_ && block < block_shifts_[side].size(); ++block) {
      auto ratios = std::vector<std::pair<double, double>>();
      for (const auto& [row, weight] : witnesses_)
        ratios.emplace_back(row->samples_ns[side][block] / row->mean_ns[side], weight);
      if (const double ratio = weighted_quantile(std::move(ratios), 0.5); ratio > 0) block_shifts_[side][block] = ratio;
    }
  }
}

void StoredNoise::find_shift() {
  std::vector<std::pair<double, double>> logs;
  double weights = 0;
  double squares = 0;
  for (const auto& [row, weight] : witnesses_) {
    logs.emplace_back(std::log(row->mean_ns[after]) - std::log(row->mean_ns[before]), weight);
    weights += weight;
    squares += weight * weight;
  }
  effective_witnesses_ = share_of(weights * weights, squares);
  if (effective_witnesses_ < 1.5) return;
  // Of two, either may be the one that changed. The shift is then what they have in common.
  const double middle = effective_witnesses_ < 2.5
                            ? std::clamp(0.0, weighted_quantile(logs, 0.25), weighted_quantile(logs, 0.75))
                            : weighted_quantile(logs, 0.5);
  for (auto& [value, weight] : logs) value = std::abs(value - middle);
  scatter_ = deviation_per_median_distance * weighted_quantile(logs, effective_witnesses_ < 2.5 ? 0.25 : 0.5);
  shift_ = std::exp(std::clamp(middle, -20.0, 20.0));
}

double StoredNoise::fault_time_ns(const Group& group) const {
  Sides<double> faults{};
  for (const Side side : both_sides) {
    for (const Row* row : group[side]) {
      // One that does other work has a reason for other faults.
      if (!does_same_work(*row) || !row->layers[before]->cpu || !row->layers[after]->cpu) continue;
      const auto count = [&](Side of) { return row->layers[of]->cpu->counter(counter_names::faults); };
      if (count(before) && count(after)) faults[side] += count(side).value_or(0);
    }
  }
  return page_fault_ns_ * (faults[after] - faults[before]);
}

TimeChange StoredNoise::change_of(const Group& group) const {
  const Sides<double> divisors{1, removes_shift_ ? shift_.value_or(1) : 1};
  TimeChange change{{mean_ns(group, before), mean_ns(group, after)}};
  change.change_ns = change.duration_ns[after] / divisors[after] - change.duration_ns[before];

  double within = 0;
  std::size_t degrees = 0;
  for (const Side side : both_sides) {
    const auto& shifts = block_shifts_[side];
    if (shifts.size() < 2) continue;
    auto blocks_ns = samples_ns(group, side, shifts.size());
    std::ranges::transform(blocks_ns, shifts, blocks_ns.begin(), std::divides());
    within += variance_of_mean(blocks_ns) / (divisors[side] * divisors[side]);
    degrees += shifts.size() - 1;
  }
  if (degrees == 0 && scatter_ == 0) return change;

  // No run's own steps show what differs from one process to the next. The scatter of the layers does.
  double squares = 0;
  for (const Row* row : group[before]) squares += row->mean_ns[before] * row->mean_ns[before];
  if (removes_shift_) squares += std::pow(change.duration_ns[before], 2) * std::numbers::pi / 2 / effective_witnesses_;
  const double margin_ns = std::max(degrees > 0 ? reach_of_interval(degrees) * std::sqrt(within) : 0,
                                    normal_reach * scatter_ * std::sqrt(squares));
  change.margin_ns = margin_ns + std::abs(fault_time_ns(group));
  return change;
}

}  // namespace layerprof::diff
