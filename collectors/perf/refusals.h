// Explains to the user why perf_event_open failed, and how to fix it. Any thread may call these functions.
#pragma once

#include <cerrno>
#include <string>

#include "collectors/perf/counters.h"

namespace layerprof::perf {

inline bool is_denied(int error) { return error == EACCES || error == EPERM; }

// Explains an errno that prevents the use of perf_event. The text is meant to follow a colon.
std::string why_refused(int error);

// Explains why one counter could not be opened. The note's message is meant to follow a colon.
Note why_not_counted(const Counter& counter, int error);

// Returns nothing if this user may count the events of a running process.
std::optional<std::string> why_process_is_refused(pid_t process);

}  // namespace layerprof::perf
