// Records the operators and allocations that the probe (probe.cpp) reports from inside PyTorch.
#pragma once

#include <string>

namespace layerprof::pytorch {

// Records each step's thread count, as given by the OpenMP library that the loaded `torch_library` uses.
void watch_threads(const char* torch_library);

// Loads and starts a compiled probe. Throws std::runtime_error with the cause.
void record_operators(const char* probe_library);

// Removes the probe's callbacks from PyTorch, until record_operators() is called again.
void stop_operators();

// Records the regions of code that was compiled before layerprof started, since nothing else shows their work.
void show_unknown_compiled_regions();
// Sets whether the regions of one Dynamo compilation are recorded as operators. They should be if they contain work
// that nothing else shows. The caller must hold the GIL.
void show_compiled_region(const std::string& id, bool is_shown);

// Call these around the wait for a collective.
void begin_wait(const void* token);
void end_wait(const void* token);

}  // namespace layerprof::pytorch
