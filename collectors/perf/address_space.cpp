#include "collectors/perf/address_space.h"

#include <fmt/format.h>

#include <fstream>
#include <sstream>

#include "layerprof/events/cpu_event.h"

namespace layerprof::perf {
namespace {

// With perf support on, CPython calls each Python function through a trampoline that has no unwind table. At its call
// instruction the trampoline has 16 bytes on the stack, and some versions have saved the frame pointer there.
bool step_over_trampoline(Registers& registers, const StackCopy& stack) {
  const auto top = registers[stack_register];
  const auto caller = stack.word_at(top + 8);
  if (!caller) return false;
  if (registers[frame_register] == top) registers[frame_register] = stack.word_at(top).value_or(0);
  registers[pc_register] = *caller;
  registers[stack_register] += 16;
  return true;
}

}  // namespace

std::vector<ExecutableMapping> executable_mappings_of(std::int64_t pid) {
  std::vector<ExecutableMapping> mappings;
  std::ifstream in(fmt::format("/proc/{}/maps", pid));
  for (std::string line; std::getline(in, line);) {
    std::istringstream fields(line);
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t offset = 0;
    std::string access;
    std::string path;
    // A line is "start-end access offset device inode path". The device and inode are read into `path` and discarded.
    (fields >> std::hex >> start).ignore() >> end >> access >> offset >> path >> path >> std::ws;
    if (!std::getline(fields, path)) path.clear();
    if (access.find('x') != std::string::npos) mappings.push_back({start, end - start, offset, path});
  }
  return mappings;
}

AddressSpace::AddressSpace(std::int64_t pid, Libraries& libraries, NamePool& names)
    : pid_(pid), libraries_(&libraries), names_(&names) {
  generated_.set_process(pid);
}

AddressSpace AddressSpace::forked(std::int64_t pid) const {
  AddressSpace child = *this;
  child.pid_ = pid;
  child.generated_.update(*names_);
  child.generated_.set_process(pid);
  return child;
}

void AddressSpace::map(std::uint64_t start, std::uint64_t bytes, std::uint64_t offset, const std::string& path,
                       std::int64_t age_ns) {
  if (!generated_.adopt_dump(path))
    mappings_.add(start, start + bytes, {libraries_->find(pid_, path, age_ns), start - offset});
}

void AddressSpace::read_mappings() {
  for (const auto& [start, bytes, offset, path] : executable_mappings_of(pid_)) map(start, bytes, offset, path);
}

Location AddressSpace::locate_generated(std::uint64_t address) {
  if (std::exchange(may_have_new_names_, false)) generated_.update(*names_);
  const std::string_view name = generated_.at(address);
  if (name.starts_with(python_prefix))
    return {&libraries_->named(python_library), 0, name.substr(python_prefix.size())};
  return {&libraries_->named(generated_library), 0, name};
}

void AddressSpace::unwind(Registers registers, const StackCopy& stack, std::vector<Location>& locations,
                          const std::function<bool(const Location&)>& is_last) {
  if (std::exchange(has_stale_mappings_, false)) read_mappings();
  // A return address may be the first byte of the next function, so the lookup uses the byte before it, in the call.
  for (bool is_return = false; locations.size() < max_stack_depth - 2;) {
    const std::uint64_t address = registers[pc_register] - (is_return ? 1 : 0);
    const Mapping* mapping = mappings_.at(address);
    if (!mapping) return;
    if (!mapping->library) {
      const Location& location = locations.emplace_back(locate_generated(address));
      if (!is_return || location.library->name() != python_library || !step_over_trampoline(registers, stack)) return;
      continue;
    }
    Library& library = *mapping->library;
    const auto in_file = library.address_of(address - mapping->bias);
    const auto& [function, rules] = library.info_at(in_file);
    locations.push_back({&library, in_file, function});
    if (is_last(locations.back()) || !rules || !rules->step(registers, stack)) return;
    is_return = !rules->is_signal_frame();
  }
}

}  // namespace layerprof::perf
