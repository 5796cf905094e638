// Operators whose work is a contraction.
#include <algorithm>
#include <cmath>

#include "formulas.h"

namespace layerprof::cost {
namespace {

constexpr double softmax_flops = 5;
constexpr double layer_norm_flops = 7;

struct Weights {
  const Tensor* weight = nullptr;
  const Tensor* bias = nullptr;
};

Weights weights_of(const Arguments& call, const Operands& operands) {
  Weights weights{.bias = operands.bias ? call.optional_tensor(*operands.bias) : nullptr};
  if (!operands.weight) return weights;
  if (const Values* packed = call.at(*operands.weight).list()) {
    const Arguments parts{*packed, call.outputs};
    return {&parts.tensor(0), parts.optional_tensor(1)};
  }
  weights.weight = &call.tensor(*operands.weight);
  return weights;
}

bool is_quantized(DType dtype) { return dtype == DType::qint8 || dtype == DType::quint8; }

Cost multiplying(const Arguments& call, const Operands& operands, double multiply_adds, Family family) {
  const auto [weight, bias] = weights_of(call, operands);
  const double per_output = operands.extra_flops_per_output + (bias ? 1 : 0);
  Cost cost = streaming(call, 2 * multiply_adds + per_output * call.output().elements(), family);
  cost.work.matmul_flops = 2 * multiply_adds;
  // With quantised weights, a float input is quantised too before it is multiplied.
  cost.dtype = weight && is_quantized(weight->dtype) ? weight->dtype : call.tensor(operands.left).dtype;
  if (weight) cost.weight_bytes = weight->bytes();
  return cost;
}

Cost convolve(const Arguments& call, const Operands& operands, bool transposed) {
  const Tensor& input = call.tensor(operands.left);
  const Tensor& weight = Arguments::require(weights_of(call, operands).weight);
  const Tensor& output = call.output();
  const auto dimensions = static_cast<std::int64_t>(weight.shape.size()) - 2;
  if (dimensions < 1 || weight.elements() == 0) throw Mismatch{};

  // A weight is [out, in / groups, taps...], or [in, out / groups, taps...] if transposed.
  const double per_element = weight.elements() / size_of(weight, 0);
  const double multiply_adds = (transposed ? input : output).elements() * per_element;
  if (transposed) return multiplying(call, operands, multiply_adds, Family::transposed_convolution);

  const double groups = size_of(input, -dimensions - 1) / size_of(weight, 1);
  Family family = per_element == size_of(weight, 1) ? Family::pointwise_convolution : Family::dense_convolution;
  if (groups > 1) family = size_of(weight, 1) == 1 ? Family::depthwise_convolution : Family::grouped_convolution;
  Cost cost = multiplying(call, operands, multiply_adds, family);
  // A stride longer than the kernel steps over part of the input.
  double touched = 1;
  for (std::int64_t dim = -dimensions; dim < 0; ++dim) {
    touched *= std::min(1.0, size_of(output, dim) * size_of(weight, dim) / std::max(size_of(input, dim), 1.0));
  }
  cost.work.read_bytes -= (1 - touched) * input.bytes();
  return cost;
}

// Pairs of a query and a key, over a batch of [batch, tokens, width].
double token_pairs(const Tensor& query, const Tensor& key) {
  if (query.lengths.empty()) return size_of(query, 0) * size_of(query, 1) * size_of(key, 1);
  if (query.lengths.size() != key.lengths.size()) throw Mismatch{};
  double pairs = 0;
  for (std::size_t item = 0; item < query.lengths.size(); ++item) {
    pairs += static_cast<double>(query.lengths[item]) * static_cast<double>(key.lengths[item]);
  }
  return pairs;
}

struct Flops {
  double matmul = 0;
  double other = 0;
};

Flops attention_block(const Tensor& query, const Tensor& key, double heads) {
  const double width = size_of(query, -1);
  const double projected = 2 * query.elements() + 2 * key.elements();  // query and output; key and value
  const double pairs = token_pairs(query, key);
  return {.matmul = 2 * projected * width + 4 * pairs * width,
          .other = projected + (softmax_flops + 1) * pairs * heads};
}

Cost fused(const Arguments& call, Flops flops, double activation_bytes) {
  Cost cost = streaming(call, flops.matmul + flops.other, Family::contraction);
  cost.work.matmul_flops = flops.matmul;
  cost.weight_bytes = cost.work.read_bytes - activation_bytes;
  return cost;
}

// A packed sequence has its batch sizes before the state.
Position state_position(const Arguments& call) {
  const Tensor* second = call.optional_tensor(1);
  return second && second->dtype == DType::int64 ? 2 : 1;
}

double tokens_of(const Tensor& input) { return input.elements() / std::max(size_of(input, -1), 1.0); }

}  // namespace

Formula contraction(Operands operands) {
  return [=](const Arguments& call) {
    return multiplying(call, operands, call.output().elements() * size_of(call.tensor(operands.left), -1),
                       Family::contraction);
  };
}

Formula convolution(Operands operands, std::optional<Position> transposed) {
  return [=](const Arguments& call) {
    return convolve(call, operands, transposed && call.integer_or(*transposed, 0) != 0);
  };
}

Formula transposed_convolution(Operands operands) {
  return [=](const Arguments& call) { return convolve(call, operands, true); };
}

Formula attention(Position is_causal) {
  return [=](const Arguments& call) {
    const Tensor& query = call.tensor(0);
    const Tensor& output = call.output();
    const double queries = size_of(query, -2);
    const double keys = size_of(call.tensor(1), -2);
    const double scores = tokens_of(output) * keys;
    const double matmul_flops = 2 * scores * (size_of(query, -1) + size_of(call.tensor(2), -1));
    Cost cost = streaming(call, matmul_flops + (softmax_flops + 1) * scores, Family::contraction);
    cost.work.matmul_flops = matmul_flops;
    cost.work.write_bytes = output.bytes();
    if (call.integer_or(is_causal, 0) != 0 && scores > 0 && queries > 0) {
      const double diagonal = std::min(queries, keys);
      const double visible = diagonal * (diagonal + 1) / 2 + (queries - diagonal) * keys;
      cost.masked_flops = matmul_flops * (1 - visible / (queries * keys));
    }
    return cost;
  };
}

Formula multi_head_attention() {
  return [](const Arguments& call) {
    const auto heads = static_cast<double>(call.integer_or(4, 1));
    const double activation_bytes = call.tensor(0).bytes() + call.tensor(1).bytes() + call.tensor(2).bytes();
    return fused(call, attention_block(call.tensor(0), call.tensor(1), heads), activation_bytes);
  };
}

Formula encoder_layer(Position first_feed_forward_weight) {
  return [=](const Arguments& call) {
    const Tensor& input = call.tensor(0);
    const Tensor& expand = call.tensor(first_feed_forward_weight);
    Flops flops = attention_block(input, input, static_cast<double>(call.integer_or(2, 1)));
    flops.matmul += 4 * tokens_of(input) * expand.elements();
    // A bias and an activation on the wide side; a bias, two residual adds and two norms on the narrow one.
    flops.other += 2 * tokens_of(input) * size_of(expand, 0) + (3 + 2 * layer_norm_flops) * input.elements();
    return fused(call, flops, input.bytes());
  };
}

Formula recurrent() {
  return [](const Arguments& call) {
    const Values& weights = call.list(state_position(call) + 1);
    const double tokens = tokens_of(call.tensor(0));
    Flops flops;
    for_each_tensor(weights, [&](const Tensor& weight) {
      const bool is_matrix = weight.shape.size() == 2;
      if (is_matrix) flops.matmul += 2 * tokens * weight.elements();
      flops.other += tokens * size_of(weight, 0);  // a bias, or a gate's sum or activation
    });
    return fused(call, flops, bytes_in(call.inputs) - bytes_in(weights));
  };
}

Formula quantized_recurrent(double gates) {
  return [=](const Arguments& call) {
    const Position state = state_position(call);
    const Values states{call.at(state)};
    const Tensor& hidden = Arguments::require(first_tensor(states));
    const auto layers = static_cast<double>(call.integer_or(state + 3, 0));
    if (layers < 1) throw Mismatch{};
    const double directions = size_of(hidden, 0) / layers;
    const double width = size_of(hidden, -1);
    const double fan_in = size_of(call.tensor(0), -1) + (layers - 1) * directions * width + layers * width;
    const double weights = directions * gates * width * fan_in;
    const double tokens = tokens_of(call.tensor(0));
    Cost cost = fused(call, {2 * tokens * weights, 4 * tokens * directions * layers * gates * width}, 0);
    cost.work.read_bytes += weights;
    cost.weight_bytes = weights;
    cost.dtype = DType::qint8;
    return cost;
  };
}

}  // namespace layerprof::cost
