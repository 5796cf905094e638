#include "installation.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "layerprof/error.h"

namespace layerprof {

namespace fs = std::filesystem;

fs::path preferred_cache() {
  if (auto chosen = variable("LAYERPROF_CACHE"); !chosen.empty()) return chosen;
  if (const fs::path base = variable("XDG_CACHE_HOME"); !base.empty()) return base / "layerprof";
  if (const fs::path home = variable("HOME"); !home.empty()) return home / ".cache" / "layerprof";
  return {};
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

fs::path python_shim_folder() {
  auto folder = fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib" / "layerprof" / "python";
  if (!fs::exists(folder / "sitecustomize.py")) {
    throw Error(fmt::format("{} is missing; install layerprof again, and link to the program instead of copying it",
                            folder.string()));
  }
  if (folder.string().find(':') != std::string::npos) {
    throw Error(fmt::format("{}: PYTHONPATH cannot hold a colon; install layerprof elsewhere", folder.string()));
  }
  return folder;
}

fs::path support_file(const char* name) { return python_shim_folder().parent_path() / name; }

fs::path cache_folder(const fs::path& fallback) {
  std::error_code ignored;
  auto folder = preferred_cache();
  fs::create_directories(folder, ignored);
  if (access(folder.c_str(), W_OK) != 0) {
    folder = fallback;
    fs::create_directories(folder, ignored);
  }
  return fs::absolute(folder);
}

}  // namespace layerprof
