#include "src/launcher/cpu_watcher.h"

#include <fmt/format.h>

#include <csignal>
#include <cstdlib>

#include "collectors/perf/collector.h"
#include "collectors/perf/generated_code.h"
#include "layerprof/base/error.h"
#include "layerprof/events/note_codes.h"
#include "src/output/output_folder.h"

namespace layerprof {

std::optional<perf::CounterPlan> plan_counters(const CpuRequest& request) {
  auto plan = perf::plan_counters(request.events);
  if (!plan && request.stacks)
    throw Error("--stacks needs perf_event, which `--events none` turns off; give --events task-clock");
  return plan;
}

CpuWatcher::CpuWatcher(const recording::Destination& destination, const perf::CounterPlan& plan,
                       const CpuRequest& request, perf::Target target)
    : target_(target),
      stacks_(request.stacks),
      python_names_(request.python_names),
      dump_folder_(fmt::format("{}/{}{}", destination.folder, destination.run, jit_folder_suffix)),
      process_([&](int program_ended) { return watch(destination, plan, program_ended); }) {
  attached_.close_write_end();
}

bool CpuWatcher::watch(const recording::Destination& destination, const perf::CounterPlan& plan, int program_ended) {
  // The program's process inherits the pipe's write end, so the id is read by its size and not to the end of the pipe.
  program_id_.close_write_end();
  pid_t program = 0;
  if (read(program_id_.read_end(), &program, sizeof program) != sizeof program) return true;
  recording::CpuRecorder recorder(destination);
  perf::Session session(program, target_, plan, stacks_);
  for (const auto& note : session.notes()) recorder.write(note);
  if (session.rings().empty()) return true;
  auto processes = perf::collect(session, recorder, program_ended, [&] { attached_.close_write_end(); });
  processes.insert(program);
  if (python_names_) std::ranges::for_each(processes, perf::remove_python_map);
  std::error_code ignored;
  std::filesystem::remove_all(dump_folder_, ignored);  // The launcher cannot do this if it was killed.
  return true;
}

std::map<std::string, std::string> CpuWatcher::variables() const {
  std::map<std::string, std::string> variables;
  if (!stacks_) return variables;
  // This is never a default. With it, each Python call takes room on the C stack, and CPython writes to a descriptor
  // that the program may close and reuse.
  if (python_names_) variables["PYTHONPERFSUPPORT"] = "1";
  if (!std::getenv("ONEDNN_JIT_PROFILE") && !std::getenv("DNNL_JIT_PROFILE") && !std::getenv("JITDUMPDIR")) {
    constexpr const char* jitdump_flag = "4";
    variables["ONEDNN_JIT_PROFILE"] = jitdump_flag;
    variables["JITDUMPDIR"] = dump_folder_;
  }
  return variables;
}

void CpuWatcher::attach(pid_t program) {
  program_id_.write({reinterpret_cast<const char*>(&program), sizeof program});
  attached_.read_to_end();
}

Note CpuWatcher::failure_note() {
  return {note_codes::collector_failed,
          "The process that reads the CPU's counters crashed or hung, so later counters and stacks are missing."};
}

bool CpuWatcher::finish() {
  program_id_.close_write_end();
  const bool went_well = process_.finish();
  std::error_code ignored;
  std::filesystem::remove_all(dump_folder_, ignored);
  return went_well;
}

}  // namespace layerprof
