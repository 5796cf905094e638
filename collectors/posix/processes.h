// Reads what /proc says about running processes. A process may end at any time, and then has no threads or children.
#pragma once

#include <sys/types.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace layerprof {

inline std::filesystem::path process_folder(pid_t process) { return "/proc/" + std::to_string(process); }

// Returns a field of /proc/PID/status, such as "PPid", or an empty string if there is no such process.
inline std::string status_field(pid_t process, std::string_view name) {
  std::ifstream status(process_folder(process) / "status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name) && line.substr(name.size(), 2) == ":\t") return line.substr(name.size() + 2);
  }
  return "";
}

inline pid_t parent_of(pid_t process) { return std::atoi(status_field(process, "PPid").c_str()); }

inline bool is_alive(pid_t process) {
  const std::string state = status_field(process, "State");
  return !state.empty() && state.front() != 'Z' && state.front() != 'X';
}

// Returns the entries of a folder in /proc whose names are ids.
inline std::vector<pid_t> ids_in(const std::filesystem::path& folder) {
  std::vector<pid_t> ids;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (const pid_t id = std::atoi(entry->path().filename().c_str()); id > 0) ids.push_back(id);
  }
  return ids;
}

// The main thread comes first.
inline std::vector<pid_t> threads_of(pid_t process) { return ids_in(process_folder(process) / "task"); }

// Returns the process, and then all its descendants.
inline std::vector<pid_t> with_descendants(pid_t process) {
  std::multimap<pid_t, pid_t> children;
  for (const pid_t each : ids_in("/proc")) children.emplace(parent_of(each), each);
  std::vector<pid_t> family{process};
  for (std::size_t at = 0; at < family.size(); ++at) {
    while (const auto child = children.extract(family[at])) family.push_back(child.mapped());
  }
  return family;
}

}  // namespace layerprof
