// Cuts a stream of events into steps. It keeps only the step that each thread is in.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "layerprof/event.h"

namespace layerprof {

// PyTorch's span around code that torch.compile made.
inline bool is_compiled_region(std::string_view name) { return name.starts_with("Torch-Compiled Region"); }

// One finished span.
struct Call {
  std::shared_ptr<const Span> span;
  std::shared_ptr<const Values> inputs;
  std::shared_ptr<const Values> outputs;
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;
  std::size_t size = 0;  // of its tree: itself and the calls inside it
  bool failed = false;
  double allocated_bytes = 0;  // while it was the innermost span
  // The thread's live tensor memory, from an arbitrary zero.
  double begin_bytes = 0;
  double peak_bytes = 0;
  double end_bytes = 0;

  double duration_ns() const { return static_cast<double>(end_ns - begin_ns); }
  bool is_op() const { return span->kind == SpanKind::op; }
  // Null unless there is a tensor at that position.
  const Tensor* input(std::size_t position) const {
    return inputs && position < inputs->size() ? (*inputs)[position].tensor() : nullptr;
  }
};

// A call, then all the calls inside it in the order in which they began.
using CallTree = std::span<const Call>;

template <typename Visit>
void for_each_child(CallTree tree, Visit&& visit) {
  for (std::size_t at = 1; at < tree.size(); at += tree[at].size) visit(tree.subspan(at, tree[at].size));
}

struct UsageSpan {
  Usage first;
  Usage last;
};

// Valid only during the callback that gets it.
struct Step {
  CallTree calls;
  Thread thread;
  Settings settings;
  std::optional<UsageSpan> usage;
  const Tensor* input = nullptr;  // its first tensor, or that of the model that it is a part of
  bool nested = false;            // inside a layer, as only a named step can be
};

class StepCutter {
 public:
  struct Handlers {
    std::function<void(const Step&)> step;
    std::function<void(const Step&)> outside_op;  // an outermost operator that is in no step
  };

  struct Tally {
    std::int64_t failed_steps = 0;
    std::int64_t stray_ends = 0;
    std::int64_t backward_times = 0;
    std::int64_t ops = 0;
    double op_time_ns = 0;
  };

  // With a `step_name`, the steps are the outermost spans of that name or type. It is held by reference, and may be
  // set until the first span.
  StepCutter(const std::optional<std::string>& step_name, Handlers handlers);
  StepCutter(const StepCutter&) = delete;
  StepCutter& operator=(const StepCutter&) = delete;

  // Throws Error past max_span_depth.
  void operator()(const Event& event);

  const Tally& tally() const { return tally_; }
  std::int64_t unfinished_steps() const;

 private:
  struct Open {
    Begin begin;
    std::optional<std::size_t> call;  // none for a span that holds steps
  };

  struct ThreadState {
    std::vector<Open> open;
    std::vector<Call> calls;
    std::map<std::size_t, UsageSpan> usage;                // by call
    std::unordered_map<std::uint64_t, double> live_sizes;  // by address
    double live_bytes = 0;
    std::int64_t time_ns = 0;
    int open_ops = 0;
    bool in_step = false;
    Settings settings;
  };

  void begin(Begin begin);
  void end(const End& end);
  void allocate(const Allocation& allocation);
  void release(std::uint64_t address);
  void sample(const Usage& usage);
  std::int64_t advance_to(std::int64_t time_ns);
  std::optional<std::size_t> innermost_call() const;
  bool starts_step(const Span& span) const;
  void flush();
  void emit(std::size_t call);

  const std::optional<std::string>& step_name_;
  Handlers handlers_;
  std::map<Thread, ThreadState> threads_;
  Thread thread_;
  ThreadState* state_ = &threads_[thread_];
  Tally tally_;
};

}  // namespace layerprof
