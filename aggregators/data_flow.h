// Which call of a step wrote each tensor that another reads.
#pragma once

#include <optional>
#include <vector>

#include "step_cutter.h"

namespace layerprof {

// Calls are indices into Step::calls.
struct TensorRead {
  std::size_t reader = 0;
  std::optional<std::size_t> writer;  // none for what the step was given
  std::size_t position = 0;           // among the reader's tensors
};

std::vector<TensorRead> reads_in(const Step& step);

}  // namespace layerprof
