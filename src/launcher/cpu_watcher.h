// Runs the perf collector in a process of its own, from before the program's first instruction until its end, or for a
// while in a program that is running already.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "collectors/perf/session.h"
#include "collectors/recording/writer/file_writer.h"
#include "src/base/helper_process.h"
#include "src/base/requests.h"

namespace layerprof {

// Returns nothing if the request turns the counters off. Throws Error.
std::optional<perf::CounterPlan> plan_counters(const CpuRequest& request);

class CpuWatcher {
 public:
  CpuWatcher(const recording::Destination& destination, const perf::CounterPlan& plan, const CpuRequest& request,
             perf::Target target);
  CpuWatcher(const CpuWatcher&) = delete;
  CpuWatcher& operator=(const CpuWatcher&) = delete;
  ~CpuWatcher() { finish(); }

  // Returns the environment variables that make the program publish the names of the code that it generates.
  std::map<std::string, std::string> variables() const;
  // Returns once the program is being watched. A new program may then call exec.
  void attach(pid_t program);
  // Waits for the collector, and returns whether it ended well.
  bool finish();
  static Note failure_note();

 private:
  bool watch(const recording::Destination& destination, const perf::CounterPlan& plan, int program_ended);

  perf::Target target_;
  bool stacks_;
  bool python_names_;
  std::filesystem::path dump_folder_;  // oneDNN writes its kernels' names here. It is removed after the run.
  Pipe program_id_;
  Pipe attached_;
  HelperProcess process_;
};

}  // namespace layerprof
