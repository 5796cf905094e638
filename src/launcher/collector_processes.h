// Starts and stops the helper processes that work beside the profiled program. One saves the recording, one reads the
// CPU's counters, and one samples the GPU's counters.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectors/recording/offline/buffer_server.h"
#include "src/launcher/cpu_watcher.h"

namespace layerprof {

class CollectorProcesses {
 public:
  // Starts the process that saves the recording. The run's schedule is the current one until this object is destroyed
  // or finish() is called.
  explicit CollectorProcesses(const recording::Destination& destination);
  CollectorProcesses(const CollectorProcesses&) = delete;
  CollectorProcesses& operator=(const CollectorProcesses&) = delete;
  ~CollectorProcesses();

  // Call these two in this order, before the program starts. Both throw Error.
  void start_gpu_sampler();
  void start_cpu_watcher(const perf::CounterPlan& plan, const CpuRequest& request, perf::Target target);

  // Returns the environment variables through which the program finds these processes.
  std::map<std::string, std::string> variables() const;
  // Returns once the program is being watched. A new program may then call exec.
  void attach(pid_t program);
  // Waits for the processes, after the program has ended. Returns a note for each loss.
  std::vector<Note> finish();

 private:
  recording::Destination destination_;
  std::unique_ptr<recording::BufferServer> server_;  // It is null if shared memory could not be set up.
  // The saver starts first and finishes last, because the other two record through it.
  std::optional<HelperProcess> saver_;
  std::unique_ptr<HelperProcess> gpu_sampler_;
  std::optional<CpuWatcher> cpu_watcher_;
};

}  // namespace layerprof
