// Writes all the reports of a recording into its output folder.
#pragma once

#include <filesystem>

#include "layerprof/profile/profile.h"
#include "src/output/output_folder.h"

namespace layerprof {

// Also prints the summary and the reports' paths on stderr. `given_path` is the folder as the user typed it. Throws
// Error.
void write_reports(const Profile& profile, const OutputFolder& folder, const std::filesystem::path& given_path);

}  // namespace layerprof
