// A long run records its steps at several levels of detail, and may skip some. These functions choose the steps that
// give a model's times, and the steps that give its work (flops, bytes and operators).
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "aggregators/scan/run_scan.h"

namespace layerprof {

// These are indices into RunScan::steps, in time order.
using StepIndices = std::vector<std::size_t>;

// The recorder keeps ever fewer steps as a recording grows. This function subsamples all steps to the lowest rate among
// them, so that each part of the run weighs by its true number of steps. The result is called an even sample.
StepIndices even_sample(const RunScan& scan, const StepIndices& steps,
                        double (StepSummary::*stride_of)() const = &StepSummary::stride);

// Maps each of `timed` to the nearest similar step among `all` that was fully recorded, if there is one. A fully
// recorded step maps to itself. The first `warmup` of `all` are used only as a last resort. Among equally similar
// steps, a slow step gets a slow step and an ordinary step gets an ordinary step, because a stall changes how the time
// divides among operators.
std::map<std::size_t, std::size_t> work_sources_of(const RunScan& scan, const StepIndices& all, std::size_t warmup,
                                                   const StepIndices& timed,
                                                   const std::function<bool(std::size_t)>& is_slow);

// Returns nothing unless the last tenth of the steps is clearly slower than the first tenth.
std::optional<Drift> drift_of(std::span<const double> durations_ns);

}  // namespace layerprof
