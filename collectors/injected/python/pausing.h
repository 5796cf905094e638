// Lets the hooks step aside while the Schedule is idle, as in a paused run. A call of a module then costs a few
// instructions, and PyTorch's operators have no callback.
//
// No thread of layerprof runs in the program, so the hooks notice a new window when the program next calls one of them.
#pragma once

#include <atomic>

#include "collectors/injected/python/frames.h"
#include "collectors/injected/python/gpu.h"
#include "collectors/recording/writer/schedule.h"

namespace layerprof::python {

// This is set while a late start installs the hooks. Other threads keep running meanwhile, in the middle of their
// steps.
inline std::atomic<bool> is_installing_hooks = false;

// The GPU tracer needs the layers around each CUDA graph that is captured, even while nothing else is recorded. Any
// thread may call this function.
inline bool may_pause_hooks() {
  return is_installing_hooks.load(std::memory_order_relaxed) ||
         (recording::Schedule::current().is_idle().load(std::memory_order_relaxed) && !is_tracing_gpu());
}

inline std::atomic<bool> hooks_were_paused = false;

// This function and the next need the GIL.
void switch_hooks(bool is_paused, OwnCalls own_calls = OwnCalls::muted);

// Pauses or resumes the hooks if that is due, and returns whether they are paused.
inline bool follow_schedule() {
  const bool is_paused = may_pause_hooks();
  if (is_paused != hooks_were_paused.load(std::memory_order_relaxed)) [[unlikely]] {
    switch_hooks(is_paused);
  }
  return is_paused;
}

}  // namespace layerprof::python
