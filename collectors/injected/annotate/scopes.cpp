#include "collectors/injected/annotate/scopes.h"

#include <algorithm>

#include "collectors/recording/writer/thread_recorder.h"

namespace layerprof::annotate {
namespace {

using recording::Encoder;
using recording::ThreadRecorder;

static_assert(static_cast<DType>(LAYERPROF_BOOL) == DType::boolean &&
              static_cast<DType>(LAYERPROF_FLOAT64) == DType::float64);

constexpr std::size_t max_tensors = 256;

const char* text_of(const char* text) { return text ? text : ""; }

// The tensors come from the user's code, so they are validated. An invalid data type is recorded as unknown, and so is
// a shape with an invalid rank, a negative size or an impossible number of elements.
void encode(Encoder& out, const layerprof_tensor* tensors, std::size_t count) {
  for (const auto& tensor : std::span(tensors, tensors ? std::min(count, max_tensors) : 0)) {
    const std::span shape(tensor.shape, std::clamp(tensor.rank, 0, LAYERPROF_MAX_RANK));
    const bool has_type = tensor.dtype >= LAYERPROF_BOOL && tensor.dtype <= LAYERPROF_FLOAT64;
    double elements = 1;
    for (const auto size : shape) elements *= size < 0 ? 1e30 : static_cast<double>(std::max<std::int64_t>(size, 1));
    const bool has_shape = std::ssize(shape) == tensor.rank && elements < 1e18;
    out.tensor(has_type ? static_cast<DType>(tensor.dtype) : DType::unknown, Device::cpu,
               has_shape ? Storage::strided : Storage::unknown, has_shape ? shape : shape.first(0));
  }
}

// Returns the calling thread's recorder, or null if nothing is being recorded. The first call starts the recording.
ThreadRecorder* own_recorder() {
  if (auto* recorder = ThreadRecorder::current()) [[likely]] {
    return recorder;
  }
  [[maybe_unused]] static const bool started = [] {
    if (const auto destination = recording::Destination::from_environment()) ThreadRecorder::start(*destination);
    return true;
  }();
  return ThreadRecorder::current();
}

}  // namespace

layerprof_scope begin(const char* name, const char* type) noexcept {
  auto* recorder = own_recorder();
  return recorder ? recorder->begin_scope(text_of(name), text_of(type)) : 0;
}

layerprof_scope begin_layer(const layerprof_layer* layer) noexcept {
  auto* recorder = own_recorder();
  if (!layer || !recorder) return 0;
  Encoder inputs;
  Encoder outputs;
  encode(inputs, layer->inputs, layer->input_count);
  encode(outputs, layer->outputs, layer->output_count);
  // The work that the caller states is recorded as a list after the inputs, which is how Span::annotated describes it.
  const std::array figures{layer->flops, layer->matmul_flops, layer->read_bytes, layer->write_bytes};
  const auto is_amount = [](double figure) { return figure >= 0 && figure < 1e18; };
  if (std::ranges::all_of(figures, is_amount) && std::ranges::max(figures) > 0) {
    inputs.list(figures.size());
    for (const double figure : figures) inputs.integer(static_cast<std::int64_t>(figure));
  }
  return recorder->begin_scope(text_of(layer->name), text_of(layer->type), inputs.bytes(), outputs.bytes());
}

void end(layerprof_scope scope) noexcept {
  if (auto* recorder = ThreadRecorder::existing()) recorder->end_scope(scope);
}

void set_threads(int threads) noexcept { ThreadRecorder::set_threads(std::clamp(threads, 1, 1 << 16)); }

}  // namespace layerprof::annotate
