#include "collectors/injected/extension/lifetime.h"

#include <array>
#include <vector>

#include "collectors/injected/python/frames.h"
#include "collectors/injected/python/guarded.h"
#include "collectors/injected/python/layers.h"
#include "collectors/injected/python/module_site.h"
#include "collectors/injected/python/pausing.h"
#include "collectors/injected/torch/operators.h"

namespace layerprof::python {
namespace {

using recording::Destination;
using recording::ThreadRecorder;

// Returns whether `layerprof run` started this process.
PyObject* start_from_environment(PyObject* /*module*/, PyObject* /*none*/) {
  const auto destination = Destination::from_environment();
  if (destination) ThreadRecorder::start(*destination);
  return PyBool_FromLong(destination ? 1 : 0);
}

// The arguments are a list of NAME=VALUE strings and the path of the GPU library, all as bytes. Returns whether the
// launcher could be reached.
PyObject* start_late(PyObject* /*module*/, PyObject* arguments) {
  PyObject* list = nullptr;
  const char* gpu_library = nullptr;
  if (PyArg_ParseTuple(arguments, "O!y", &PyList_Type, &list, &gpu_library) == 0) return nullptr;
  std::vector<const char*> variables;
  for (Py_ssize_t at = 0; at < PyList_Size(list); ++at) {
    if (!variables.emplace_back(PyBytes_AsString(PyList_GetItem(list, at)))) return nullptr;
  }
  variables.push_back(nullptr);
  const auto destination = Destination::from_variables(variables.data());
  if (!destination || !destination->buffers) return PyBool_FromLong(0);
  ModuleSite::forget_roots();  // The program may have changed its models since an earlier recording.
  is_installing_hooks = hooks_were_paused = true;
  pytorch::show_unknown_compiled_regions();
  ThreadRecorder::start(*destination);
  if (*gpu_library != '\0') start_gpu_tracing(gpu_library, variables.data());
  return PyBool_FromLong(1);
}

PyObject* enable_hooks(PyObject* /*module*/, PyObject* /*none*/) {
  is_installing_hooks = false;
  switch_hooks(false, OwnCalls::hidden);
  return Py_BuildValue("");
}

PyObject* remove_hooks() {
  is_installing_hooks = false;
  unhook_layers();
  pytorch::stop_operators();
  return Py_BuildValue("");
}

PyObject* stop(PyObject* /*module*/, PyObject* /*none*/) {
  stop_gpu_tracing();
  recording::Schedule::current().stop();
  return remove_hooks();
}

// The parent shares the Schedule, and goes on recording.
PyObject* stop_in_forked_child(PyObject* /*module*/, PyObject* /*none*/) {
  recording::Schedule::leave();
  return remove_hooks();
}

}  // namespace

int add_lifetime_functions(PyObject* module) {
  static std::array<PyMethodDef, 6> functions{
      {{"start_from_environment", guarded<start_from_environment>, METH_NOARGS, nullptr},
       {"start_late", guarded<start_late>, METH_VARARGS, nullptr},
       {"enable_hooks", guarded<enable_hooks>, METH_NOARGS, nullptr},
       {"stop_in_forked_child", guarded<stop_in_forked_child>, METH_NOARGS, nullptr},
       {"stop", guarded<stop>, METH_NOARGS, nullptr},
       {}}};
  return PyModule_AddFunctions(module, functions.data());
}

}  // namespace layerprof::python
