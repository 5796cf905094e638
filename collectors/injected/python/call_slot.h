// Puts a C function in the tp_call slot of a Python class and its subclasses. The caller must hold the GIL.
//
// `module(x)` jumps through this slot, and Python code cannot see it: `__call__` and every `__dict__` stay unchanged.
// So fx, export and Dynamo trace the same graphs, PyTorch's fast paths stay on, and tracebacks gain no frame.
//
// Python resets the slot of a class and its subclasses whenever its `__call__` is assigned, and a new class starts
// without the hook. Callers must hook the class again in both cases.
#pragma once

#include "collectors/injected/python/ref.h"

namespace layerprof::python {

class CallSlot {
 public:
  // Throws std::runtime_error if this Python lays classes out in an unknown way.
  CallSlot(const Ref& base_class, ternaryfunc replacement);

  void hook_with_subclasses(const Ref& type) const { replace_in_subclasses(type, original_, replacement_); }
  void unhook_with_subclasses(const Ref& type) const { replace_in_subclasses(type, replacement_, original_); }
  bool is_hooked(const Ref& type) const;

  PyObject* call_original(PyObject* self, PyObject* positional, PyObject* keywords) const {
    return original_(self, positional, keywords);
  }

 private:
  static void replace_in_subclasses(const Ref& type, ternaryfunc from, ternaryfunc to);

  ternaryfunc original_;
  ternaryfunc replacement_;
};

}  // namespace layerprof::python
