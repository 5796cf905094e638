#include "collectors/perf/refusals.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "collectors/posix/descriptor.h"
#include "layerprof/events/note_codes.h"

namespace layerprof::perf {
namespace {

std::string paranoid_level() {
  std::string level = "unknown";
  std::ifstream("/proc/sys/kernel/perf_event_paranoid") >> level;
  return level;
}

}  // namespace

std::string why_refused(int error) {
  if (error == EACCES) {
    return fmt::format(
        "perf_event is not permitted (perf_event_paranoid is {}). Run `sudo sysctl kernel.perf_event_paranoid=2`. If "
        "the level is already 2 or lower, SELinux or AppArmor forbids perf_event.",
        paranoid_level());
  }
  if (error == EPERM)
    return "perf_event is blocked, as Docker does by default. Run the container with --cap-add PERFMON.";
  if (error == ESRCH) return "the process has ended.";
  if (error == EMFILE) return "too many files are open. Raise `ulimit -Hn`.";
  if (error == ENOMEM) return "no buffer can be locked in memory. Raise `ulimit -l`, or stop other profilers.";
  if (error == ENOENT || error == ENOSYS || error == ENODEV || error == EINVAL || error == EOPNOTSUPP) {
    return "this kernel has no perf_event, as under gVisor or WSL 1. Use Linux 4.3 or later, built with "
           "CONFIG_PERF_EVENTS.";
  }
  return fmt::format("perf_event_open failed: {}.", std::strerror(error));
}

std::optional<std::string> why_process_is_refused(pid_t process) {
  perf_event_attr attr{.type = PERF_TYPE_SOFTWARE, .size = sizeof attr, .config = PERF_COUNT_SW_TASK_CLOCK};
  attr.disabled = attr.exclude_kernel = attr.exclude_hv = 1;
  const Descriptor event(static_cast<int>(syscall(SYS_perf_event_open, &attr, process, -1, -1, PERF_FLAG_FD_CLOEXEC)));
  return event.get() >= 0 ? std::nullopt : std::optional(why_refused(errno));
}

Note why_not_counted(const Counter& counter, int error) {
  const bool is_machine_wide = counter.description.method == CountMethod::machine;
  if (is_denied(error)) {
    return {note_codes::event_refused,
            fmt::format("counting needs CAP_PERFMON or `sudo sysctl kernel.perf_event_paranoid={}`.",
                        is_machine_wide ? 0 : 1)};
  }
  if (error == EMFILE) return {note_codes::event_refused, why_refused(error)};
  if (!is_machine_wide && counter.sources.front().is_hardware() && std::ranges::none_of(list_pmus(), &Pmu::is_core)) {
    return {note_codes::no_pmu,
            "this machine has no hardware counters. In a virtual machine, turn on the virtual PMU or use bare metal."};
  }
  return {note_codes::event_unavailable,
          fmt::format("this processor or kernel has no such event ({}).", std::strerror(error))};
}

}  // namespace layerprof::perf
