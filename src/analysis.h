// From the inputs that a command names to their Profile, and from a result to where it is wanted.
#pragma once

#include <filesystem>
#include <functional>
#include <ostream>

#include "layerprof/profile.h"

namespace layerprof {

// All throw Error.
Profile analyse(const std::vector<std::filesystem::path>& inputs, const Options& options, std::optional<int> depth);
EventSource events_of(const std::vector<std::filesystem::path>& inputs);

// Before any work, since an output that is one of the inputs would replace it.
void check_output(const std::optional<std::string>& output, const std::vector<std::filesystem::path>& inputs);
// To stdout for nothing or "-".
void write_output(const std::optional<std::string>& output, const std::function<void(std::ostream&)>& write);

}  // namespace layerprof
