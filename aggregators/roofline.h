// How long a layer's work would take at the machine's peaks (docs/numbers.md).
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "cost/cost.h"
#include "layerprof/profile.h"

namespace layerprof {

// Work, sorted by the peak that each part is held to.
struct Demand {
  struct Traffic {
    double read_bytes = 0;
    double bytes = 0;
  };

  std::map<DType, double> flops;
  std::map<std::size_t, Traffic> activations;  // by memory level
  double weight_bytes = 0;

  Demand per_step(double steps) const;
};

class Roofline {
 public:
  // The measured peaks for `threads`, with the user's in their place. Nothing unless both kinds are known.
  static std::optional<Roofline> choose(const std::vector<Peaks>& measured, std::optional<int> threads,
                                        const Options& options);

  const Peaks& peaks() const { return peaks_; }

  void add(const cost::Cost& cost, Demand& demand) const;

  // Nothing if the work is of a type that has no peak. `step_weight_bytes` decides where weights are read from.
  std::optional<Roof> roof(const Demand& demand, const Work& work, double duration_ns, double step_weight_bytes) const;

  // Of a whole model, from those of its layers.
  std::optional<Roof> total(const Model& model) const;

 private:
  explicit Roofline(Peaks peaks) : peaks_(std::move(peaks)) {}

  std::optional<double> peak_for(DType dtype) const;
  std::size_t level_for(double bytes) const;
  std::optional<bool> is_memory_bound(const Work& work, std::optional<double> peak_flops_per_s) const;

  Peaks peaks_;
};

}  // namespace layerprof
