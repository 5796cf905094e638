// Records each call of a Python framework's module as a layer. These functions need the GIL unless they say otherwise.
#pragma once

#include "collectors/injected/python/ref.h"

#include "collectors/injected/python/tensors.h"
#include "collectors/recording/writer/thread_recorder.h"

namespace layerprof::python {

class ModuleSite;

// Hooks the framework's base class of layers, and its existing subclasses.
void record_layers(const LayerClasses& framework);
// Takes the hook out of every class, until record_layers() is called again. Calls that are running still end.
void unhook_layers();
// Hooks a class that is new, or whose `__call__` has been assigned.
void hook_class(const Ref& type);
// Hooks the class of `module` if the shim has missed it. The shim misses a class below an `__init_subclass__` that does
// not call its parent's, as in torchvision's transforms. It also misses an fx.GraphModule, which assigns its own
// `__call__`.
void hook_class_of(const Ref& module);

// Returns the site of the innermost open layer, or null outside all layers.
const ModuleSite* innermost_site(const recording::ThreadRecorder& recorder);

// Begins a step for a compiled function that is called outside all layers.
void begin_compiled_step(recording::ThreadRecorder& recorder, const void* token);

// Opens the layer of an engine's `model`, which is not being called. Returns its site, or null if nothing is recorded.
// `is_gpu_step` is set if the layer is outermost, and the caller must then call end_gpu_step() after it.
std::shared_ptr<ModuleSite> begin_model_layer(recording::ThreadRecorder& recorder, const void* token, const Ref& model,
                                              const Batch& batch, std::int64_t entered_ns, bool& is_gpu_step);

// Returns whether an engine is loading or warming up on this thread, with no CUDA graph being captured. No layer and no
// operator is then recorded. This does not need the GIL.
bool is_starting_up(const recording::ThreadRecorder& recorder);

// Returns whether the thread's recording is muted and no call can unmute it. This does not need the GIL.
bool is_fully_muted(const recording::ThreadRecorder& recorder);

// Call this for an operator or range that is not inside another operator, with or without the GIL. It opens a layer if
// the thread is inside a direct `model.forward(x)` call, which bypasses the hook. Returns false if a tracer is running
// the model.
bool notice_operator(recording::ThreadRecorder& recorder);

}  // namespace layerprof::python
