#include "collectors/perf/session.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <set>
#include <span>
#include <thread>

#include "collectors/perf/refusals.h"
#include "collectors/perf/registers.h"
#include "collectors/posix/processes.h"
#include "layerprof/events/note_codes.h"

namespace layerprof::perf {
namespace {

// The kernel adapts the period of a sampled counter to this rate. Each sample stands for the events since the previous
// one.
constexpr std::uint64_t counter_samples_per_s = 997;

[[noreturn]] void throw_errno(int error) { throw std::system_error(error, std::generic_category()); }

Descriptor open_event(perf_event_attr attr, pid_t pid, int cpu) {
  Descriptor event(static_cast<int>(syscall(SYS_perf_event_open, &attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
  if (event.get() < 0) throw_errno(errno);
  return event;
}

struct EventReading {
  std::int64_t count, enabled_ns, running_ns;
};

std::optional<EventReading> read_event(const Descriptor& event) {
  EventReading values{};
  return read(event.get(), &values, sizeof values) == sizeof values ? std::optional(values) : std::nullopt;
}

// Returns every processor that the program could widen its affinity to. This widens the affinity of the collector's own
// process, which also lets it run on processors that the program does not use.
std::vector<int> reachable_cpus() {
  std::array<cpu_set_t, 8> sets{};
  std::memset(sets.data(), 0xff, sizeof sets);
  sched_setaffinity(0, sizeof sets, sets.data());
  sched_getaffinity(0, sizeof sets, sets.data());
  std::vector<int> cpus;
  for (int cpu = 0; cpu < static_cast<int>(8 * sizeof sets); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof sets, sets.data())) cpus.push_back(cpu);
  }
  return cpus;
}

bool is_kernel_at_least(std::pair<int, int> wanted) {
  utsname system{};
  std::pair<int, int> version;
  return uname(&system) == 0 && std::sscanf(system.release, "%d.%d", &version.first, &version.second) == 2 &&
         version >= wanted;
}

// The kernel throttles an event that reaches its share of perf_event_max_sample_rate within one tick, and it ticks up
// to 1,000 times per second. Under a low limit, a single sample would reach that share, and a throttled clock stops
// counting.
bool can_sample_without_throttling() {
  constexpr int min_samples_per_s = 3000;
  int samples_per_s = 0;
  std::ifstream("/proc/sys/kernel/perf_event_max_sample_rate") >> samples_per_s;
  return samples_per_s >= min_samples_per_s;
}

std::uint64_t sample_id_of(const Descriptor& event) {
  std::uint64_t id = 0;
  if (ioctl(event.get(), PERF_EVENT_IOC_ID, &id) != 0) throw_errno(errno);
  return id;
}

// Measures CPU time, because elapsed time would mostly show how busy the machine is.
double median_thread_start_ns() {
  const auto cpu_time_ns = [] {
    timespec time{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * std::int64_t{1'000'000'000} + time.tv_nsec;
  };
  std::array<std::int64_t, 31> times_ns{};
  for (auto& time_ns : times_ns) {
    const auto start_ns = cpu_time_ns();
    std::thread([] {}).join();
    time_ns = cpu_time_ns() - start_ns;
  }
  std::ranges::sort(times_ns);
  return static_cast<double>(times_ns[times_ns.size() / 2]);
}

// A user who may not observe the kernel can open these events, but they would always count 0.
bool happens_only_in_kernel(const Source& source) {
  constexpr std::uint64_t cgroup_switches = 11;
  const auto config = source.config[0];
  return source.exclude_user || source.type == PERF_TYPE_TRACEPOINT ||
         (source.type == PERF_TYPE_SOFTWARE && (config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
                                                config == PERF_COUNT_SW_CPU_MIGRATIONS || config == cgroup_switches));
}

std::vector<CpuTask> threads_to_watch(pid_t program, Target target) {
  if (target == Target::new_program) return {{program, program}};
  std::vector<CpuTask> threads;
  for (const pid_t process : target == Target::running_family ? with_descendants(program) : std::vector{program}) {
    for (const pid_t thread : threads_of(process)) threads.push_back({process, thread});
  }
  return threads;
}

// The request also reaches the copies that new threads have inherited.
void control(const std::vector<Descriptor>& events, unsigned long request) {
  for (const auto& event : events) ioctl(event.get(), request, 0);
}

}  // namespace

Session::Session(pid_t program, Target target, CounterPlan plan, bool stacks)
    : threads_(threads_to_watch(program, target)),
      is_running_(target != Target::new_program),
      cpus_(reachable_cpus()),
      reports_preemption_(is_kernel_at_least({4, 17})) {
  // Each sampled event needs a descriptor for every processor, which can exceed the soft limit on open files.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  if (!open_rings(stacks)) return;
  notes_ = std::move(plan.notes);
  if (stacks) open_stacks();
  open_counters(std::move(plan.counters));
}

perf_event_attr Session::attributes(const Source& source) const {
  perf_event_attr attr{.type = source.type, .size = sizeof(perf_event_attr), .config = source.config[0]};
  attr.config1 = source.config[1];
  attr.config2 = source.config[2];
  attr.disabled = attr.inherit = attr.sample_id_all = attr.use_clockid = 1;
  attr.enable_on_exec = is_running_ ? 0 : 1;
  attr.exclude_user = source.exclude_user;
  attr.exclude_kernel = attr.exclude_hv = source.exclude_kernel || user_only_;
  attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  attr.clockid = CLOCK_MONOTONIC;
  return attr;
}

// Returns an event for each thread that is still alive, and at least one. A process of the family that has changed its
// user is left out, as it is when it inherits events.
std::vector<Descriptor> Session::open_on_program(const perf_event_attr& attr, int cpu) {
  std::vector<Descriptor> events;
  for (const CpuTask& thread : threads_) {
    try {
      events.push_back(open_event(attr, static_cast<pid_t>(thread.tid), cpu));
      requests_.erase(events.back().get());
    } catch (const std::system_error& failure) {
      const int error = failure.code().value();
      if (error != ESRCH && !(is_denied(error) && thread.pid != threads_.front().pid)) throw;
    }
  }
  if (events.empty()) throw_errno(ESRCH);
  requests_[events.front().get()] = {attr, cpu};
  return events;
}

std::vector<CpuTask> Session::start() {
  if (!is_running_) return {};
  for (const auto& events : trackers_) control(events, PERF_EVENT_IOC_ENABLE);
  for (const auto& [id, open] : open_counters_) control(open.events, PERF_EVENT_IOC_ENABLE);
  control(stack_events_, PERF_EVENT_IOC_ENABLE);
  return threads_;
}

void Session::sample_stacks_rarely() {
  control(stack_events_, PERF_EVENT_IOC_DISABLE);
  control(rare_stack_events_, PERF_EVENT_IOC_ENABLE);
}

std::vector<int> Session::ring_events() const {
  std::vector<int> owners;
  for (const auto& events : trackers_) owners.push_back(events.front().get());
  return owners;
}

// An ordinary user may lock 516 kB for each processor, plus `ulimit -l`. So this starts with large rings, and halves
// them until they fit. Samples of stacks are large, and get larger rings.
bool Session::open_rings(bool stacks) {
  constexpr std::size_t all_rings_bytes = 64 << 20;
  const std::size_t smallest = stacks ? 128 << 10 : 64 << 10;
  const std::size_t share = std::bit_floor(all_rings_bytes / cpus_.size());
  std::size_t bytes = std::clamp<std::size_t>(share, 4 * smallest, stacks ? 4 << 20 : 1 << 20);
  for (;;) {
    try {
      open_trackers(bytes);
      return true;
    } catch (const std::system_error& failure) {
      rings_.clear();
      trackers_.clear();
      const int error = failure.code().value();
      if (is_denied(error) && !user_only_) {
        user_only_ = true;
        continue;
      }
      if (error == ENOMEM && bytes / 2 >= smallest) {
        bytes /= 2;
        continue;
      }
      notes_.push_back({note_codes::no_perf, fmt::format("CPU counters{} were not recorded: {}",
                                                         stacks ? " and stacks" : "", why_refused(error))});
      return false;
    }
  }
}

void Session::open_trackers(std::size_t ring_bytes) {
  perf_event_attr attr = attributes({PERF_TYPE_SOFTWARE, {PERF_COUNT_SW_TASK_CLOCK}});
  attr.context_switch = attr.task = attr.comm = attr.comm_exec = attr.mmap = attr.mmap2 = attr.watermark = 1;
  attr.wakeup_watermark = ring_bytes / 4;
  attr.sample_type |= PERF_SAMPLE_IP;
  if (can_sample_without_throttling()) attr.sample_period = program_counter_period_ns;
  for (const int cpu : cpus_) {
    const auto& events = trackers_.emplace_back(open_on_program(attr, cpu));
    try {
      rings_.emplace_back(events.front().get(), ring_bytes);
    } catch (const std::system_error&) {
      throw_errno(ENOMEM);  // mmap() reports the limit on locked memory as EPERM, which would look like a denial.
    }
    for (const Descriptor& event : events) send_to_ring(event, events.front(), program_counter_event);
  }
}

void Session::send_to_ring(const Descriptor& event, const Descriptor& ring_owner, int counter) {
  if (&event != &ring_owner && ioctl(event.get(), PERF_EVENT_IOC_SET_OUTPUT, ring_owner.get()) != 0) throw_errno(errno);
  counters_by_sample_id_[sample_id_of(event)] = counter;
}

void Session::open_on_rings(const perf_event_attr& attr, const Source& source, int counter,
                            std::vector<Descriptor>& events) {
  for (std::size_t at = 0; at < cpus_.size(); ++at) {
    if (!source.is_on(cpus_[at])) continue;
    for (Descriptor& event : open_on_program(attr, cpus_[at]))
      send_to_ring(events.emplace_back(std::move(event)), trackers_[at].front(), counter);
  }
}

void Session::open_stacks() {
  perf_event_attr attr = attributes({PERF_TYPE_SOFTWARE, {PERF_COUNT_SW_CPU_CLOCK}});
  attr.sample_period = stack_period_ns;
  attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  if (sampled_register_mask != 0) attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  attr.sample_regs_user = sampled_register_mask;
  attr.sample_stack_user = stack_copy_bytes;
  attr.exclude_callchain_user = sampled_register_mask != 0;
  attr.exclude_callchain_kernel = user_only_;
  try {
    open_on_rings(attr, {}, stack_event, stack_events_);
    // The period of an inherited event cannot be changed, so the long period needs events of its own.
    attr.sample_period = long_stack_period_ns;
    attr.enable_on_exec = 0;
    open_on_rings(attr, {}, rare_stack_event, rare_stack_events_);
  } catch (const std::system_error& failure) {
    rare_stack_events_.clear();
    stack_events_.clear();
    notes_.push_back({note_codes::no_stacks, "Stacks were not recorded: " + why_refused(failure.code().value())});
    return;
  }
  if (user_only_) {
    notes_.push_back({note_codes::stacks_user_only,
                      "Stacks do not include time in the kernel, such as page faults. To include it, run `sudo sysctl "
                      "kernel.perf_event_paranoid=1 kernel.kptr_restrict=0`."});
  }
}

std::vector<Descriptor> Session::open_sampling(const Counter& counter) {
  std::vector<Descriptor> events;
  for (const auto& source : counter.sources) {
    if (user_only_ && happens_only_in_kernel(source)) throw_errno(EACCES);
    perf_event_attr attr = attributes(source);
    attr.sample_period = 1;
    if (counter.description.method == CountMethod::sampled) {
      attr.freq = 1;
      attr.sample_freq = counter_samples_per_s;
      attr.sample_type |= PERF_SAMPLE_PERIOD;
    }
    open_on_rings(attr, source, counter.description.id, events);
  }
  return events;
}

std::vector<Descriptor> Session::open_counting(const Counter& counter) {
  std::vector<Descriptor> events;
  for (const auto& source : counter.sources) {
    perf_event_attr attr = attributes(source);
    attr.sample_type = attr.sample_id_all = attr.use_clockid = attr.clockid = 0;
    if (counter.description.method != CountMethod::machine) {
      std::ranges::move(open_on_program(attr, -1), std::back_inserter(events));
      continue;
    }
    attr.disabled = attr.enable_on_exec = attr.inherit = attr.exclude_kernel = attr.exclude_hv = 0;
    for (const int cpu : source.cpus) events.push_back(open_event(attr, -1, cpu));
  }
  return events;
}

void Session::open_counters(std::vector<Counter> counters) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> missing;  // by code and cause
  std::set<std::string> failed;
  const auto open = [&](Counter& counter) {
    CpuCounter& description = counter.description;
    if (description.method == CountMethod::machine) return open_counting(counter);
    description.user_only = user_only_ && !counter.sources.empty();
    if (description.method == CountMethod::total) return open_counting(counter);
    try {
      return open_sampling(counter);
    } catch (const std::system_error& failure) {
      const int error = failure.code().value();
      if (error != EINVAL && error != EOPNOTSUPP) throw;
    }
    description.method = CountMethod::polled;  // Some PMUs can count, but cannot raise an interrupt to sample.
    return open_counting(counter);
  };
  for (auto& counter : counters) {
    if (failed.contains(counter.description.name)) continue;
    try {
      auto events = open(counter);
      open_counters_.emplace(counter.description.id, OpenCounter{counter, std::move(events)});
    } catch (const std::system_error& failure) {
      const Note note = why_not_counted(counter, failure.code().value());
      missing[{note.code, note.message}].push_back(counter.description.name);
      failed.insert(counter.description.name);
    }
  }
  // Counters with the same name are summed, and a sum that lacks one of its parts would be wrong.
  std::erase_if(open_counters_,
                [&](const auto& entry) { return failed.contains(entry.second.counter.description.name); });
  for (const auto& [why, names] : missing) {
    notes_.push_back({why.first, fmt::format("{} could not be counted: {}", fmt::join(names, ", "), why.second)});
  }
}

std::vector<int> Session::inherited_descriptors() const {
  std::vector<int> descriptors;
  const auto add = [&](const std::vector<Descriptor>& events) {
    for (const Descriptor& event : events) {
      if (requests_.contains(event.get())) descriptors.push_back(event.get());
    }
  };
  std::ranges::for_each(trackers_, add);
  add(stack_events_);
  add(rare_stack_events_);
  for (const auto& [id, open] : open_counters_) {
    if (open.counter.description.method != CountMethod::machine) add(open.events);
  }
  return descriptors;
}

std::optional<double> Session::measure_thread_start_ns() const {
  try {
    const double without_events_ns = median_thread_start_ns();
    std::vector<Descriptor> events;
    for (const int descriptor : inherited_descriptors()) {
      auto [attr, cpu] = requests_.at(descriptor);
      attr.disabled = attr.enable_on_exec = 0;
      events.push_back(open_event(attr, 0, cpu));
    }
    return std::max(median_thread_start_ns() - without_events_ns, 0.0);
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

std::vector<CpuCounter> Session::counters() const {
  std::vector<CpuCounter> all;
  for (const auto& [id, open] : open_counters_) all.push_back(open.counter.description);
  return all;
}

// When more events are open than the hardware has counters, they take turns, and the analysis scales each total by
// enabled_ns / running_ns. For an event that is tied to one processor, the kernel's enabled time includes some, but not
// all, of the program's time on other processors. So the program's CPU time on the event's processors replaces it.
CpuCounter Session::read(int counter) const {
  const OpenCounter& open = open_counters_.at(counter);
  const auto& sources = open.counter.sources;
  CpuCounter reading = open.counter.description;
  const auto add = [&](const Descriptor& event) {
    const auto values = read_event(event);
    if (!values) return false;
    reading.total = reading.total.value_or(0) + static_cast<double>(values->count);
    reading.enabled_ns += values->enabled_ns;
    reading.running_ns += values->running_ns;
    return true;
  };
  for (const auto& events : counter == cpu_time_counter ? std::span(trackers_) : std::span(&open.events, 1)) {
    if (!std::ranges::all_of(events, add)) return open.counter.description;
  }
  if (sources.empty() || !sources.front().is_hardware()) {
    reading.enabled_ns = reading.running_ns;
  } else if (reading.method == CountMethod::sampled) {
    reading.enabled_ns = 0;
    for (std::size_t at = 0; at < cpus_.size(); ++at) {
      if (std::ranges::none_of(sources, [&](const Source& source) { return source.is_on(cpus_[at]); })) continue;
      for (const auto& tracker : trackers_[at])
        reading.enabled_ns += read_event(tracker).value_or(EventReading{}).running_ns;
    }
  } else if (reading.method != CountMethod::machine) {
    // Each type of core has its own event, which is enabled all the time but runs only on cores of that type.
    reading.enabled_ns /= std::ssize(sources);
  }
  return reading;
}

}  // namespace layerprof::perf
