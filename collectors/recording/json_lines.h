// A recording as text: a header line, then one event a line.
#pragma once

#include <filesystem>
#include <ostream>

#include "layerprof/event.h"

namespace layerprof::recording {

void write_json_lines(const EventSource& source, std::ostream& out);

// Lines above the header and blank lines are skipped. A last line that is cut short gives a Note; any other bad line
// makes the source throw Error, since leaving out one Begin or End would misplace all that follow. A pipe is read once
// and kept in memory.
EventSource open_json_lines(const std::filesystem::path& file);

}  // namespace layerprof::recording
