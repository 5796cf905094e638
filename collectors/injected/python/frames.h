// Inspects the calling thread's Python stack, to find the context of a call that is outside every recorded layer. The
// caller must hold the GIL.
#pragma once

#include "collectors/injected/python/ref.h"

#include <cstdint>
#include <vector>

#include "collectors/injected/python/tensors.h"

namespace layerprof::python {

struct CallStack {
  std::vector<Ref> frames;  // The outermost frame comes first.
  // A tracer, such as fx or Dynamo, is running the model to capture its graph, or the model's call began unseen.
  bool is_muted = false;
  Ref forward_frame;  // The outermost forward() of a module, if there is one.
  Ref forward_module;
};

CallStack inspect_stack();

// Returns the code of the innermost Python function. The pointer may only be compared.
const void* calling_code();

// A call of a layer that is running when recording starts would be taken for a short step, or its inner layers for
// models of their own. So inspect_stack() says that the rest of such a call is muted. On the calling thread, the
// running calls can be hidden from inspect_stack() instead, which makes the next layers that they call outermost.
enum class OwnCalls : std::uint8_t { muted, hidden };
void mark_running_calls(OwnCalls own_calls);
bool has_marked_calls();

// Returns the module whose method is running in `frame`, or an empty Ref.
Ref module_of(const Ref& frame);

// `wrapper` is the frame in which Dynamo runs the compiled `function`. If that is the call or the forward() of a
// module, this returns the module, and otherwise an empty Ref.
Ref compiled_module_of(const Ref& wrapper, const Ref& function);

// The callback may run on any thread, and while a Python exception is set.
using FrameExitCallback = void (*)(std::uint64_t serial, bool late);
// Arranges for on_exit(serial, late) to be called when the running `frame` is freed, and returns false on failure. A
// frame is freed as it returns, unless something such as a traceback keeps it alive. `late` is true if the frame's
// caller has moved on by then.
bool watch_frame_exit(const Ref& frame, std::uint64_t serial, FrameExitCallback on_exit);
// Returns whether the frame that is watched under `serial` is on this thread's stack.
bool is_running(std::uint64_t serial);

}  // namespace layerprof::python
