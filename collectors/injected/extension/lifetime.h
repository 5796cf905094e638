// Adds the functions that start and stop recording to the extension module.
#pragma once

#include "collectors/injected/python/ref.h"

namespace layerprof::python {

// Returns 0, or -1 with a Python exception set.
int add_lifetime_functions(PyObject* module);

}  // namespace layerprof::python
