#include "collectors/injected/python/frames.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string_view>

#include "collectors/injected/python/arguments.h"

namespace layerprof::python {
namespace {

Ref current_frame() { return Ref::share(reinterpret_cast<PyObject*>(PyEval_GetFrame())); }

Ref caller_of(const Ref& frame) {
  static const Name back("f_back");
  return frame.field(back);
}

std::optional<std::int64_t> position_of(const Ref& frame) {
  static const Name last_instruction("f_lasti");
  return frame.field(last_instruction).integer();
}

const Name& trace_slot() {
  static const Name trace("f_trace");
  return trace;
}

// Returns whether `code` is the entry point of a tracer. Python interns function names, so their addresses are
// compared.
bool is_tracer(const Ref& code, PyObject* function) {
  struct Tracer {
    Name function;
    std::string_view file;
  };
  static const std::array tracers{Tracer{Name("trace"), "torch/fx/_symbolic_trace.py"},
                                  Tracer{Name("trace"), "torch/jit/_trace.py"},
                                  Tracer{Name("trace_module"), "torch/jit/_trace.py"},
                                  Tracer{Name("_get_trace_graph"), "torch/jit/_trace.py"},
                                  Tracer{Name("export"), "torch/export/__init__.py"},
                                  Tracer{Name("export"), "torch/onnx/__init__.py"},
                                  Tracer{Name("_export"), "torch/export/_trace.py"},
                                  Tracer{Name("_decompose_exported_program"), "torch/export/exported_program.py"},
                                  Tracer{Name("func_graph_from_py_func"), "tensorflow/python/framework/func_graph.py"},
                                  Tracer{Name("trace_to_jaxpr_dynamic"), "jax/_src/interpreters/partial_eval.py"},
                                  Tracer{Name("trace_to_jaxpr"), "jax/_src/interpreters/partial_eval.py"},
                                  Tracer{Name("_compile"), "torch/_dynamo/convert_frame.py"}};
  static const Name filename("co_filename");
  return std::any_of(tracers.begin(), tracers.end(), [&](const Tracer& tracer) {
    return tracer.function == function && code.field(filename).text().ends_with(tracer.file);
  });
}

// Generators and coroutines are resumable: their frames run a piece at a time, interleaved with other code.
bool is_resumable(const Ref& code) {
  constexpr std::int64_t generator_or_coroutine = 0x20 | 0x80 | 0x200;
  return has_flags(code, generator_or_coroutine);
}

// A FrameWatch detects the end of a frame. It is owned by a function in the frame's f_trace slot, which only debuggers
// use and which is cleared when the frame is freed. That function forwards a debugger's calls to the slot's previous
// value.
struct FrameWatch {
  std::uint64_t serial;
  FrameExitCallback on_exit;
  Ref caller;
  std::optional<std::int64_t> caller_position;
  Ref previous_trace;
};

constexpr const char* watch_name = "layerprof.watch";

FrameWatch* watch_in(PyObject* capsule) { return static_cast<FrameWatch*>(PyCapsule_GetPointer(capsule, watch_name)); }

void end_watch(PyObject* capsule) {
  const std::unique_ptr<FrameWatch> watch(watch_in(capsule));
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  watch->on_exit(watch->serial, position_of(watch->caller) != watch->caller_position);
  PyErr_Restore(type, value, traceback);
}

PyObject* forward_trace_call(PyObject* capsule, PyObject* arguments) {
  Ref& previous = watch_in(capsule)->previous_trace;
  if (!previous.is_none()) {
    PyObject* next = PyObject_CallObject(previous.get(), arguments);
    if (!next) return nullptr;
    if (Ref replacement = Ref::take(next); !replacement.is_none()) previous = std::move(replacement);
  }
  Py_IncRef(Py_None);  // Returning None leaves f_trace unchanged.
  return Py_None;
}

// This holds each marked frame until it is freed, by its address. The map is never freed.
auto& marked_frames = *new std::map<std::uint64_t, OwnCalls>;

std::uint64_t address_of(const Ref& frame) { return reinterpret_cast<std::uintptr_t>(frame.get()); }

void mark_frames_of_layers(Ref frame, OwnCalls mark) {
  static const Name function_name("co_name");
  static const std::array calls{Name("forward"), Name("__call__"), Name("_call_impl"), Name("_wrapped_call_impl")};
  for (; !frame.is_none(); frame = caller_of(frame)) {
    const Ref code = code_of(frame);
    const Ref function = code.field(function_name);
    const bool is_call = std::ranges::any_of(calls, [&](const Name& name) { return name == function.get(); });
    if (!is_call || is_resumable(code) || !module_of(frame)) continue;
    const auto forget = [](std::uint64_t address, bool /*late*/) { marked_frames.erase(address); };
    if (marked_frames.contains(address_of(frame)) || watch_frame_exit(frame, address_of(frame), forget))
      marked_frames[address_of(frame)] = mark;
  }
}

}  // namespace

const void* calling_code() {
  PyFrameObject* frame = PyEval_GetFrame();
  return frame ? Ref::take(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame))).get() : nullptr;
}

void mark_running_calls(OwnCalls own_calls) {
  const Ref frames = Ref::share(PySys_GetObject("_current_frames")).call();
  const Ref own = current_frame();
  frames.for_each_item([&](const Ref& /*thread*/, const Ref& frame) {
    mark_frames_of_layers(frame, frame.get() == own.get() ? own_calls : OwnCalls::muted);
  });
}

bool has_marked_calls() { return !marked_frames.empty(); }

CallStack inspect_stack() {
  static const Name function_name("co_name");
  static const Name forward("forward");
  CallStack stack;
  std::vector<Ref> forwards;
  for (Ref frame = current_frame(); !frame.is_none(); frame = caller_of(frame)) {
    const Ref code = code_of(frame);
    const Ref function = code.field(function_name);
    if (is_tracer(code, function.get())) return {.is_muted = true};
    if (const auto mark = marked_frames.find(address_of(frame)); mark != marked_frames.end()) {
      if (mark->second == OwnCalls::muted) return {.is_muted = true};
      break;
    }
    if (function.get() == forward && !is_resumable(code)) forwards.push_back(frame);
    stack.frames.push_back(frame);
  }
  std::reverse(stack.frames.begin(), stack.frames.end());
  for (auto frame = forwards.rbegin(); frame != forwards.rend() && !stack.forward_module; ++frame) {
    stack.forward_module = module_of(*frame);
    if (stack.forward_module) stack.forward_frame = *frame;
  }
  return stack;
}

Ref module_of(const Ref& frame) {
  Ref self = self_of(frame);
  return LayerClasses::of(self) ? self : Ref();
}

Ref compiled_module_of(const Ref& wrapper, const Ref& function) {
  static const Name function_name("co_name");
  static const Name method_name("__name__");
  static const Name bound_to("__self__");
  static const Name call("_call_impl");
  static const Name wrapped_call("_wrapped_call_impl");
  // After Module.compile(), Dynamo may skip _call_impl and begin at forward(). The innermost frame is then the module's
  // call, and not Dynamo's wrapper.
  for (const Ref& frame : {wrapper, caller_of(wrapper)}) {
    const Ref name = frame.is_none() ? Ref() : code_of(frame).field(function_name);
    if (name.get() == call || name.get() == wrapped_call) return module_of(frame);
  }
  if (!function || function.type_name() != "method" || function.attribute(method_name).text() != "forward") return {};
  Ref self = function.attribute(bound_to);
  return LayerClasses::of(self) ? self : Ref();
}

bool watch_frame_exit(const Ref& frame, std::uint64_t serial, FrameExitCallback on_exit) {
  static PyMethodDef method{"layerprof_watch", forward_trace_call, METH_VARARGS, nullptr};
  const Ref caller = caller_of(frame);
  auto* watch = new FrameWatch{serial, on_exit, caller, position_of(caller), frame.field(trace_slot())};
  const Ref capsule = Ref::take(PyCapsule_New(watch, watch_name, end_watch));
  if (!capsule) {
    delete watch;
    return false;
  }
  const Ref function = Ref::take(PyCFunction_NewEx(&method, capsule.get(), nullptr));
  if (function && PyObject_SetAttr(frame.get(), trace_slot(), function.get()) == 0) return true;
  PyErr_Clear();
  return false;
}

bool is_running(std::uint64_t serial) {
  for (Ref frame = current_frame(); !frame.is_none(); frame = caller_of(frame)) {
    const Ref trace = frame.field(trace_slot());
    if (!trace || !PyCFunction_Check(trace.get())) continue;
    PyObject* capsule = PyCFunction_GetSelf(trace.get());
    if (PyCapsule_IsValid(capsule, watch_name) != 0 && watch_in(capsule)->serial == serial) return true;
  }
  return false;
}

}  // namespace layerprof::python
