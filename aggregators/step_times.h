// A model's steps one by one, few enough for a chart.
#pragma once

#include <cstdint>
#include <vector>

#include "step_choice.h"

namespace layerprof {

// `steps` are all that were recorded, of which the first `warmup` are that and those in `apart` are in no mean.
// `skipped` more were only counted, and take up numbers between them.
std::vector<StepTime> list_step_times(const Survey& survey, const StepIndices& steps, std::size_t warmup,
                                      const StepIndices& apart, std::int64_t skipped);

}  // namespace layerprof
