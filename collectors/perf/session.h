// Opens the perf events that watch one program. The threads and processes that the program starts inherit them.
//
// A Session owns the events' descriptors and one Ring for each processor. It belongs in a separate process, because it
// changes that process's CPU affinity and its limit on open files. One thread at a time may use it.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <vector>

#include "collectors/perf/counters.h"
#include "collectors/perf/ring.h"
#include "collectors/posix/descriptor.h"

namespace layerprof::perf {

// The program counter is sampled about 190 times per second, which tells a thread pool's workers from other threads.
// That is rare enough to cost almost nothing, and the odd period is out of step with any timer.
inline constexpr std::uint64_t program_counter_period_ns = 5'300'003;
// Stacks are sampled 997 times per second. The odd rate keeps the samples out of step with any timer.
inline constexpr std::int64_t stack_period_ns = 1'003'009;
// Each sample copies this much of the top of the stack. Frames beyond it cannot be unwound.
inline constexpr std::size_t stack_copy_bytes = 32 << 10;

// After this many samples, stacks are sampled a fifth as often. A sample costs a busy machine about 35 µs, so that
// keeps the overhead of a long run under 1%, and a short run still has samples in its short layers.
inline constexpr std::int64_t stack_samples_at_full_rate = 15'000;
inline constexpr std::int64_t long_stack_period_ns = 5 * stack_period_ns;

// Says what a Session watches, beside all the threads and processes that are started from there later.
enum class Target : std::uint8_t {
  new_program,      // a process that has not called exec yet; counting starts when it does
  running_process,  // all threads of a process
  running_family,   // all threads of a process and of its descendants
};

// The records in the rings have these layouts:
// - A sample begins with an event id, a task and a time. Every other record ends with a task, a time and an event id.
// - A sample of a counter continues with its period, unless the counter is exact.
// - A sample of a stack continues with the kernel's frames, the registers and the copy of the stack.
// - A sample of the program counter has that address between its event id and its task.
class Session {
 public:
  // counter_of() returns these values for samples that belong to no counter.
  static constexpr int stack_event = -1;
  static constexpr int program_counter_event = -2;
  static constexpr int rare_stack_event = -3;

  // Each event that cannot be opened gets a note.
  Session(pid_t program, Target target, CounterPlan plan, bool stacks);

  // Starts counting in threads that were running already, and returns those threads.
  std::vector<CpuTask> start();
  // Replaces the samples of stack_event with those of rare_stack_event, which has the long period.
  void sample_stacks_rarely();

  // There are no rings if perf_event is refused altogether.
  std::deque<Ring>& rings() { return rings_; }
  std::vector<int> ring_events() const;
  const std::vector<Note>& notes() const { return notes_; }
  bool has_stacks() const { return !stack_events_.empty(); }
  // Whether a switch record says that the thread was preempted.
  bool reports_preemption() const { return reports_preemption_; }
  // Returns how many events the kernel copies for each thread or process that the program starts. Each copy takes about
  // 2 µs.
  std::size_t inherited_events() const { return inherited_descriptors().size(); }
  // Returns the CPU time that those copies add to starting and ending a thread. It is measured on threads of this
  // process, which takes up to 0.1 s. The result is unknown if the events cannot be opened again.
  std::optional<double> measure_thread_start_ns() const;

  // Returns the counters that could be opened.
  std::vector<CpuCounter> counters() const;
  // Returns a counter with the kernel's total so far.
  CpuCounter read(int counter) const;
  // Returns the id of the counter that a sample belongs to, or one of the three values above.
  int counter_of(std::uint64_t sample_id) const { return counters_by_sample_id_.at(sample_id); }
  CountMethod method_of(int counter) const { return open_counters_.at(counter).counter.description.method; }

 private:
  struct OpenCounter {
    Counter counter;
    std::vector<Descriptor> events;
  };

  perf_event_attr attributes(const Source& source) const;
  std::vector<Descriptor> open_on_program(const perf_event_attr& attr, int cpu);
  bool open_rings(bool stacks);
  void open_trackers(std::size_t ring_bytes);
  void open_counters(std::vector<Counter> counters);
  std::vector<int> inherited_descriptors() const;
  std::vector<Descriptor> open_sampling(const Counter& counter);
  std::vector<Descriptor> open_counting(const Counter& counter);
  void open_on_rings(const perf_event_attr& attr, const Source& source, int counter, std::vector<Descriptor>& events);
  void send_to_ring(const Descriptor& event, const Descriptor& ring_owner, int counter);
  void open_stacks();

  std::vector<CpuTask> threads_;
  bool is_running_;  // The threads were running before the session.
  std::vector<int> cpus_;
  bool reports_preemption_;
  bool user_only_ = false;  // This user may not observe the kernel.
  // These events report CPU time, context switches, tasks, mappings and samples of the program counter. Each of cpus_
  // has a list with an event for each thread, and the first event in that list owns the ring.
  std::vector<std::vector<Descriptor>> trackers_;
  std::deque<Ring> rings_;
  std::map<int, OpenCounter> open_counters_;  // by counter id
  std::vector<Descriptor> stack_events_;
  std::vector<Descriptor> rare_stack_events_;
  std::map<std::uint64_t, int> counters_by_sample_id_;
  // How each event of the first thread was opened and on which processor, by its descriptor.
  std::map<int, std::pair<perf_event_attr, int>> requests_;
  std::vector<Note> notes_;
};

}  // namespace layerprof::perf
