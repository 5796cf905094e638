// Records a process that layerprof did not start, for a limited time.
#pragma once

#include <optional>

#include "layerprof/profile/profile.h"
#include "src/launcher/collector_processes.h"
#include "src/launcher/launcher_file.h"
#include "src/output/output_folder.h"

namespace layerprof {

// Call the member functions in the order in which they are declared, apart from store(). They all throw Error.
class AttachedRun {
 public:
  // Opens the output folder, and starts the helper processes.
  explicit AttachedRun(const AttachRequest& request);

  // Returns the variables through which the process's Python shim finds the recording.
  std::map<std::string, std::string> variables() const;
  // Starts the CPU's counters and stacks.
  void begin();
  void end();
  // The machine's peaks are measured only if `may_measure_peaks` is true, because that would slow a running process.
  Profile analyse(bool may_measure_peaks);

  void store(const Event& event) { file_.store(event); }
  const OutputFolder& folder() const { return folder_; }

 private:
  AttachRequest request_;
  std::optional<perf::CounterPlan> counters_;  // It is made before folder_, so a mistyped event leaves no folder.
  OutputFolder folder_;
  std::filesystem::path cache_;
  recording::Destination destination_;
  LauncherFile file_;
  CollectorProcesses collectors_;
};

}  // namespace layerprof
