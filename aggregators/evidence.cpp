#include "evidence.h"

#include <algorithm>
#include <utility>

#include "layerprof/text.h"

namespace layerprof {
namespace {

constexpr double min_streaming_bytes = 64 << 10;

void add(Activity& activity, const Call& call, double bytes) {
  activity.calls += 1;
  activity.duration_ns += call.duration_ns();
  activity.bytes += bytes;
}

// With one channel or one pixel, the two layouts are the same.
bool is_planar_image(const Tensor& tensor) {
  const Shape& shape = tensor.shape;
  return shape.size() == 4 && shape[1] > 1 && (shape[2] > 1 || shape[3] > 1) && layout_of(tensor) == "contiguous";
}

bool is_in_training_mode(const Call& call) {
  const auto flag = [&](std::size_t position) {
    return cost::Arguments{*call.inputs, *call.inputs}.integer_or(position, 0) != 0;
  };
  if (!call.inputs) return false;
  // Dropout with a rate of 0 calls nothing, and batch norm without running statistics always uses the batch's.
  if (call.span->name == "aten::dropout") return call.size > 1 && flag(2);
  return call.span->name == "aten::batch_norm" && flag(5) && call.input(3);
}

}  // namespace

void EvidenceCollector::begin_step(CallTree step) {
  convolved_.reset();
  sums_.freed_bytes -= step.front().end_bytes - step.front().begin_bytes;
  for (const Call& call : step) {
    sums_.freed_bytes += call.allocated_bytes;
    sums_.largest_allocation_bytes = std::max(sums_.largest_allocation_bytes, call.allocated_bytes);
    sums_.training_mode |= is_in_training_mode(call);
  }
}

void EvidenceCollector::see(const cost::Piece& piece) {
  const Call& call = piece.calls.front();
  const Tensor* input = first_tensor(*call.inputs);
  const double bytes = piece.cost.work.bytes();
  const auto convolved = std::exchange(convolved_, std::nullopt);
  sums_.quantized |= piece.cost.dtype == DType::qint8;
  if (!input) return;
  if (cost::is_convolution(piece.cost.family)) see_convolution(piece);
  if (piece.cost.family == cost::Family::batch_norm && convolved == input->shape)
    add(sums_.foldable_norms, call, bytes);
  if (piece.cost.family == cost::Family::pooling && is_planar_image(*input)) add(sums_.planar_pools, call, bytes);
  if (piece.cost.family == cost::Family::elementwise || piece.cost.family == cost::Family::batch_norm) {
    if (bytes >= min_streaming_bytes) add(sums_.streaming, call, bytes);
  }
}

void EvidenceCollector::see_convolution(const cost::Piece& piece) {
  const Call& call = piece.calls.front();
  const Tensor& output = *first_tensor(*piece.outputs);
  if (piece.cost.family != cost::Family::transposed_convolution) convolved_ = output.shape;
  if (output.shape.size() != 4) return;
  // A result that was worked out has no layout, and would have that of the input.
  if (is_planar_image(call.outputs ? output : *first_tensor(*call.inputs)) &&
      cost::backend_of(piece.calls) == "oneDNN") {
    add(sums_.planar_convs, call, piece.cost.work.bytes() - piece.cost.weight_bytes);
  }
  for (const Call& inner : piece.calls) {
    if (inner.span->name == "aten::clone" && inner.inputs) add(sums_.relayouts, inner, cost::bytes_in(*inner.inputs));
  }
}

Evidence EvidenceCollector::evidence(std::size_t steps) const {
  Evidence means = sums_;
  const auto count = static_cast<double>(std::max<std::size_t>(steps, 1));
  for (Activity* activity :
       {&means.foldable_norms, &means.planar_convs, &means.planar_pools, &means.relayouts, &means.streaming}) {
    *activity = {activity->calls / count, activity->duration_ns / count, activity->bytes / count};
  }
  means.freed_bytes /= count;
  return means;
}

}  // namespace layerprof
