// The extension's side of recording PyTorch's operators and allocations.
#pragma once

namespace layerprof::pytorch {

// Records each step's thread count, from the OpenMP that the loaded `torch_library` uses.
void watch_threads(const char* torch_library);

// Loads and starts a compiled probe. Throws std::runtime_error with the cause.
void record_operators(const char* probe_library);

// From now on, since some hold work that nothing else shows.
void show_compiled_regions();

// Around the wait for a collective.
void begin_wait(const void* token);
void end_wait(const void* token);

}  // namespace layerprof::pytorch
