#include "python/layers.h"

#include "operators.h"

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <new>
#include <stdexcept>

#include "probe_host.h"
#include "recording/thread_recorder.h"

namespace layerprof::pytorch {
namespace {

using recording::ThreadRecorder;

std::atomic<bool> recording_operators = false;

// Not torch.get_num_threads(), which also sets up the thread's pools, earlier than the program would have.
int (*openmp_threads)() = nullptr;

Settings current_settings() { return {openmp_threads ? openmp_threads() : 0, recording_operators}; }

template <typename Action>
void with_recorder(Action&& action) {
  auto* recorder = ThreadRecorder::existing();
  if (!recorder) return;
  try {
    action(*recorder);
  } catch (const std::bad_alloc&) {
    recorder->stop(ENOMEM);
  }
}

bool admit(const void* token, bool (*in_worker)(), bool incidental) {
  if (!recording_operators.load(std::memory_order_relaxed)) return false;
  // What an operator hands to its worker threads is part of that operator.
  if (!ThreadRecorder::existing() && (in_worker() || !ThreadRecorder::current())) return false;
  bool admitted = false;
  with_recorder([&](ThreadRecorder& recorder) {
    if (recorder.muted() || (incidental && recorder.in_op())) return;
    admitted = recorder.in_op() || ((recorder.innermost_layer() || !in_worker()) && python::notice_operator(recorder));
    if (!admitted) recorder.mute(token);
  });
  return admitted;
}

void begin(const void* token, bool is_range, const char* name, const char* inputs, std::size_t size) {
  with_recorder([&](ThreadRecorder& recorder) {
    const auto kind = is_range ? SpanKind::range : SpanKind::op;
    recording::Encoder span;
    recording::encode_span(span, kind, name);
    recorder.begin(token, kind, span.bytes(), is_range ? std::nullopt : std::optional(std::string_view(inputs, size)));
  });
}

std::int64_t end_time_ns(const void* token) {
  const auto* recorder = ThreadRecorder::existing();
  return recorder && recorder->is_open(token) ? recording::now_ns() : -1;
}

void end(const void* token, std::int64_t time_ns, const char* outputs, std::size_t size) {
  with_recorder([&](ThreadRecorder& recorder) {
    recorder.end(token, time_ns, size == 0 ? std::nullopt : std::optional(std::string_view(outputs, size)), false);
  });
}

bool follows_tensors() {
  const auto* recorder = ThreadRecorder::existing();
  return recorder && recorder->follows_tensors();
}

void flow(const void* token, const char* fields, std::size_t size) {
  with_recorder([&](ThreadRecorder& recorder) { recorder.flow(token, {fields, size}); });
}

void allocation(const void* address, std::size_t bytes) {
  with_recorder([&](ThreadRecorder& recorder) {
    if (recorder.in_span()) recorder.allocation(address, bytes);
  });
}

void release(const void* address) {
  with_recorder([&](ThreadRecorder& recorder) {
    if (recorder.in_span()) recorder.release(address);
  });
}

void fail(const char* cause) {
  if (!recording_operators.exchange(false)) return;
  with_recorder([&](ThreadRecorder& recorder) {
    recorder.note("collector_failed", std::string("Recording of operators stopped: ") + cause);
  });
}

constexpr ProbeHost host{admit, begin, end_time_ns, end, follows_tensors, flow, allocation, release, fail};

}  // namespace

void watch_threads(const char* torch_library) {
  if (void* torch = dlopen(torch_library, RTLD_LAZY | RTLD_NOLOAD)) {
    openmp_threads = reinterpret_cast<int (*)()>(dlsym(torch, "omp_get_max_threads"));
    // Unlike the thread's own affinity, this is not narrowed when OpenMP binds its threads.
    const auto processors = reinterpret_cast<int (*)()>(dlsym(torch, "omp_get_num_procs"));
    if (auto* recorder = processors ? ThreadRecorder::current() : nullptr)
      recorder->fact("program_cpus", std::to_string(processors()));
  }
  ThreadRecorder::watch_settings(current_settings);
}

void record_operators(const char* probe_library) {
  void* probe = dlopen(probe_library, RTLD_NOW | RTLD_LOCAL);
  void* start = probe ? dlsym(probe, start_probe_symbol) : nullptr;
  if (!start) throw std::runtime_error(std::string("the probe did not load: ") + dlerror());
  recording_operators = true;
  reinterpret_cast<StartProbe>(start)(&host);
}

}  // namespace layerprof::pytorch
