// What findings need that only the order and the insides of operators can tell.
#pragma once

#include <cstddef>
#include <optional>

#include "cost/cost_model.h"

namespace layerprof {

struct Activity {
  double calls = 0;
  double duration_ns = 0;
  double bytes = 0;
};

// Per step.
struct Evidence {
  Activity foldable_norms;  // batch norms with fixed statistics, each straight after a convolution
  Activity planar_convs;    // oneDNN convolutions on NCHW tensors, with their inputs' and outputs' bytes
  Activity planar_pools;    // pooling on NCHW tensors, which is not vectorised
  Activity relayouts;       // copies inside convolutions, of an operand that is in the wrong order
  Activity streaming;       // element-wise operators on tensors large enough for their speed to mean something
  double freed_bytes = 0;   // allocated and freed within the step
  double largest_allocation_bytes = 0;
  bool training_mode = false;  // dropout or batch statistics were on
  bool quantized = false;
};

class EvidenceCollector {
 public:
  void begin_step(CallTree step);
  // In the order in which they ran.
  void see(const cost::Piece& piece);

  Evidence evidence(std::size_t steps) const;

 private:
  void see_convolution(const cost::Piece& piece);

  Evidence sums_;
  std::optional<Shape> convolved_;  // the output of the last piece, if that was a convolution
};

}  // namespace layerprof
