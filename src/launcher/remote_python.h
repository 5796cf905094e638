// Loads the Python shim into a running process, through the remote-execution interface of CPython 3.14 and later.
//
// sys.remote_exec() needs an interpreter of the process's own version, so a second Python makes that call. The process
// runs the script when its main thread next executes Python code.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "src/base/interruptible_wait.h"
#include "src/launcher/python_channel.h"

namespace layerprof {

// Returns once the shim has connected. `python` is the interpreter that the user named, or empty. Throws Error with a
// sentence that says why the process can have no layers.
PythonChannel connect_to_python(pid_t process, const std::string& python, const InterruptibleWait& wait);

}  // namespace layerprof
