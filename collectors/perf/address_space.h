// Tracks the executable mappings of one profiled process, and unwinds that process's stacks.
//
// Only the collector's thread may use an AddressSpace. The Libraries and NamePool that it is given must outlive it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/perf/generated_code.h"
#include "collectors/perf/library.h"
#include "collectors/perf/ranges.h"

namespace layerprof::perf {

// Describes one frame of an unwound stack.
struct Location {
  Library* library = nullptr;
  std::uint64_t address = 0;
  std::optional<std::string_view> function;  // unset until the symbol has been looked up
};

struct ExecutableMapping {
  std::uint64_t start = 0;
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;
  std::string path;  // empty for anonymous memory
};

// Reads /proc/PID/maps.
std::vector<ExecutableMapping> executable_mappings_of(std::int64_t pid);

class AddressSpace {
 public:
  AddressSpace(std::int64_t pid, Libraries& libraries, NamePool& names);
  // Returns a copy for a child process with the id `pid`.
  AddressSpace forked(std::int64_t pid) const;

  // Adds a mapping that the process made `age_ns` ago.
  void map(std::uint64_t start, std::uint64_t bytes, std::uint64_t offset, const std::string& path,
           std::int64_t age_ns = 0);
  // Rereads /proc/PID/maps before the next stack is unwound, because records of mappings may have been lost.
  void invalidate_mappings() { has_stale_mappings_ = true; }
  // Rereads the names of generated code when the next such name is needed.
  void expect_new_names() { may_have_new_names_ = true; }

  // Appends a location for each frame, innermost first. It stops where the stack copy or the unwind tables end, or
  // after the first location for which `is_last` is true.
  void unwind(Registers registers, const StackCopy& stack, std::vector<Location>& locations,
              const std::function<bool(const Location&)>& is_last);

 private:
  struct Mapping {
    Library* library = nullptr;  // null for generated code
    std::uint64_t bias = 0;      // an address minus its offset in the file
  };

  void read_mappings();
  Location locate_generated(std::uint64_t address);

  std::int64_t pid_;
  Libraries* libraries_;
  NamePool* names_;
  Ranges<Mapping> mappings_;
  GeneratedCode generated_;
  bool has_stale_mappings_ = false;
  bool may_have_new_names_ = true;
};

}  // namespace layerprof::perf
