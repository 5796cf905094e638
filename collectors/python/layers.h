// Records each call of a module as a layer.
#pragma once

#include "ref.h"

#include "recording/thread_recorder.h"
#include "tensors.h"

namespace layerprof::python {

// Once in a process. These two need the GIL.
void record_layers(Framework framework);
// For a new class, or one whose `__call__` was assigned.
void hook_class(const Ref& type);

// For an operator or range that starts outside every layer; the GIL may be held or not. Opens a layer if the thread
// is in a `model.forward(x)`, which passes through no hook. Returns false if a tracer is running the model.
bool notice_outside_call(recording::ThreadRecorder& recorder);

}  // namespace layerprof::python
