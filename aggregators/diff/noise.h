// How much a sum of layers changed, and how much of that could be noise (docs/diff.md).
#pragma once

#include "rows.h"

namespace layerprof::diff {

// The rows that are summed on each side. They differ where a layer changed its kind.
using Group = Sides<std::vector<const Row*>>;

// Each sample is of one round.
TimeChange paired_change(const Group& group);

class StoredNoise {
 public:
  // `rows` must outlive it.
  StoredNoise(const std::vector<Row>& rows, const Sides<const Model*>& models, bool wants_shift_removed);

  // Nothing where too few layers do the same work on both sides.
  std::optional<double> shift() const { return shift_; }
  bool removes_shift() const { return removes_shift_; }

  TimeChange change_of(const Group& group) const;
  // What the difference in their page faults takes.
  double fault_time_ns(const Group& group) const;

 private:
  void find_shift();

  std::vector<std::pair<const Row*, double>> witnesses_;  // of the shift, with their weights
  std::optional<double> shift_;
  bool removes_shift_ = false;
  double scatter_ = 0;  // of the logarithms of their ratios, as a standard deviation
  double effective_witnesses_ = 0;
  Sides<std::vector<double>> block_shifts_;
  double page_fault_ns_ = 0;
};

}  // namespace layerprof::diff
