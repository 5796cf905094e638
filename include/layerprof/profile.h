// The result of an analysis: everything that an exporter shows. docs/numbers.md defines each figure.
// Unless a name says otherwise, a figure is a mean per steady step. An empty optional is unknown, never 0.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "layerprof/event.h"

namespace layerprof {

struct Work {
  double flops = 0;
  double matmul_flops = 0;
  double read_bytes = 0;
  double write_bytes = 0;

  double bytes() const { return read_bytes + write_bytes; }

  Work& operator+=(const Work& other) {
    flops += other.flops;
    matmul_flops += other.matmul_flops;
    read_bytes += other.read_bytes;
    write_bytes += other.write_bytes;
    return *this;
  }

  Work& operator/=(double divisor) {
    return *this = {flops / divisor, matmul_flops / divisor, read_bytes / divisor, write_bytes / divisor};
  }
};

inline std::optional<double> intensity(const std::optional<Work>& work) {
  return work && work->bytes() > 0 ? std::optional(work->flops / work->bytes()) : std::nullopt;
}

// Adds to a total that is unknown as soon as one of its parts is.
template <typename T>
void add_known(std::optional<T>& total, const std::optional<T>& part) {
  if (total && part) {
    *total += *part;
  } else {
    total.reset();
  }
}

struct Spread {
  double min_ns = 0;
  double median_ns = 0;
  double p95_ns = 0;
  double max_ns = 0;
  double stddev_ns = 0;
};

enum class Bound : std::uint8_t { compute, memory, overhead };

constexpr std::string_view name_of(Bound bound) {
  constexpr auto names = std::to_array<std::string_view>({"compute", "memory", "overhead"});
  return names[static_cast<std::size_t>(bound)];
}

struct Roof {
  Bound bound = Bound::overhead;
  bool compute_limited = false;  // its compute time is the larger, whatever the bound
  std::string cause;             // of an overhead bound; empty where unknown
  double roofline_ns = 0;
  double gain_ns = 0;
  std::optional<bool> memory_bound;  // unknown for what neither computes nor moves anything
  std::optional<DType> dtype;        // whose peak most of the arithmetic is held to
  std::optional<double> peak_flops_per_s;
  std::string memory_level;  // where most of the memory time is spent; empty where nothing moves
};

// The outermost calls of one operator, with one set of shapes, in one layer.
struct Operator {
  std::string name;
  std::optional<std::vector<Shape>> shapes;  // of its tensor inputs; none where they vary from step to step
  std::optional<DType> dtype;
  std::string layout;   // empty where it takes no tensor
  std::string backend;  // empty where it does no work of its own
  double calls = 0;
  double duration_ns = 0;
  std::optional<Work> work;
};

// A place in the call tree. Its figures leave out the layers that it calls.
struct Layer {
  std::string name;
  std::string type;
  std::string kind;
  std::optional<std::size_t> parent;  // an index into Model::layers, below its own
  int depth = 0;
  double calls = 0;
  double duration_ns = 0;
  Spread spread;
  std::optional<Work> work;
  std::optional<double> gflops_per_s;
  std::optional<Roof> roof;
  std::optional<std::int64_t> parameters;  // with the layers that it holds
  std::optional<Shape> output_shape;
  std::optional<double> allocated_bytes;
  std::optional<double> peak_bytes;
  std::vector<Operator> operators;
};

// A layer, or a run of like layers, with everything that it calls.
struct TreeRow {
  std::string name;
  std::string type;
  int depth = 0;
  int repeats = 1;
  double duration_ns = 0;
  std::optional<double> flops;
  std::optional<double> parameters;
};

// All the layers of one kind.
struct Kind {
  std::string name;
  int layers = 0;
  double duration_ns = 0;
  std::optional<Work> work;
  std::optional<double> allocated_bytes;
  std::optional<double> gain_ns;
  std::string limit;  // what holds it back, in words; empty where unknown
};

struct NamedTime {
  std::string name;
  double duration_ns = 0;
};

struct BetweenSteps {
  std::int64_t gaps = 0;  // that the mean is of
  double duration_ns = 0;
  double median_ns = 0;
  std::optional<double> busy_share;  // how much of it the thread spent on a processor
  std::vector<NamedTime> operators;  // costliest first
};

struct Generation {
  int sequences = 0;  // that the figures cover
  bool cold = false;  // the only sequence was also the first
  double first_token_ns = 0;
  std::optional<double> token_ns;
};

struct Finding {
  std::string code;
  std::string title;
  std::string evidence;
  std::string change;
  std::string snippet;  // a command or a line of code; may be empty
  double estimated_saving_ns = 0;
};

struct Model {
  std::string name;
  std::string label;  // unique in a profile
  std::string phase;  // "prefill", "decode" or empty
  std::optional<Tensor> input;
  bool nested = false;               // the step is an inner layer, and `input` is that of its root
  std::optional<DType> narrow_type;  // the 16-bit float that it computes in, if any
  int pooled_shapes = 0;             // above 0 for the model that pools a root's rarer shapes
  std::optional<int> threads;
  bool on_cpu = true;  // false where operators ran on another device
  bool minor = false;  // under 1% of the time of all models, or a lone step among many shapes

  std::int64_t steps = 0;  // steady ones, the slowest and fastest included
  std::int64_t warmup_steps = 0;
  double total_ns = 0;  // of all its steps
  double first_step_ns = 0;
  double duration_ns = 0;
  Spread spread;
  std::optional<double> inputs_per_s;
  std::optional<BetweenSteps> between;
  std::optional<Generation> generation;
  std::optional<double> page_faults;
  std::optional<double> system_ns;

  std::optional<Work> work;
  std::optional<Work> known_work;   // of the operators that have a formula
  std::vector<NamedTime> uncosted;  // the operators that have none, costliest first
  std::optional<double> gflops_per_s;
  std::optional<Roof> roof;
  std::optional<double> allocated_bytes;

  std::vector<Layer> layers;  // in execution order, the root first
  std::vector<TreeRow> tree;
  std::vector<Kind> kinds;        // costliest first
  std::vector<Finding> findings;  // largest saving first
  std::vector<Note> notes;
};

struct Profile {
  std::vector<Model> models;  // by total time
  std::map<std::string, std::string> facts;
  std::vector<Peaks> peaks;          // as they were applied
  std::optional<double> op_time_ns;  // of all outermost operators in the input
  std::vector<Note> notes;           // on the input as a whole

  std::vector<Note> all_notes() const {
    std::vector<Note> all = notes;
    for (const auto& model : models) all.insert(all.end(), model.notes.begin(), model.notes.end());
    return all;
  }

  std::vector<const Model*> major_models() const {
    std::vector<const Model*> major;
    for (const auto& model : models) {
      if (!model.minor) major.push_back(&model);
    }
    return major;
  }
};

}  // namespace layerprof
