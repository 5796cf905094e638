// Connects the Python extension to the GPU collector, which is a separate library. These functions never throw, and
// they do nothing if that library cannot be loaded.
#pragma once

#include <cstdint>
#include <string_view>

#include "collectors/cupti/interface.h"

namespace layerprof::python {

// Loads the library, if the driver will load it too. Until then, the functions for steps do nothing.
void watch_gpu_steps(const char* library);
// Loads the library and starts tracing, in a process that layerprof did not start. `variables` are those of
// Destination::from_variables(). This does nothing on a machine without NVIDIA's driver.
void start_gpu_tracing(const char* library, const char* const* variables);
// Records the GPU work that is still queued, and leaves CUPTI to other tools. The caller must hold the GIL.
void stop_gpu_tracing();

// Call these around each step, with the GIL held. They release the GIL while they wait for the GPU. `span` and `inputs`
// are in the recording's encoding, and together identify the model. Only an engine's step has a `size_class`. The first
// function returns whether GPU tracing is paused.
bool begin_gpu_step(std::string_view span, std::string_view inputs, std::uint64_t size_class = 0);
void end_gpu_step();
// Call this after begin_gpu_step() if the recorder has decided to skip the step.
void skip_gpu_step();

inline constinit const cupti::TracerState no_tracer;
inline constinit const cupti::TracerState* tracer_state = &no_tracer;

inline bool is_tracing_gpu() { return tracer_state->has_started.load(std::memory_order_relaxed); }
// Returns whether any thread is capturing a CUDA graph. A graph's layers and operators are visible only then.
inline bool is_capturing() { return tracer_state->open_captures.load(std::memory_order_relaxed) > 0; }

// Hands CUPTI over to the program's own profiler.
void release_cupti(const char* library);

}  // namespace layerprof::python
