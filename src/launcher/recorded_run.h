// Runs one command under the collectors, and analyses the recording.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "collectors/perf/counters.h"
#include "layerprof/profile/profile.h"
#include "src/base/requests.h"
#include "src/launcher/launcher_file.h"
#include "src/output/output_folder.h"

namespace layerprof {

class RecordedRun {
 public:
  // Checks the request and opens the output folder. Throws Error.
  explicit RecordedRun(const RunRequest& request);

  // Runs the command, and returns when it has ended. Throws Error if the command cannot be started.
  void record();

  int wait_status() const { return wait_status_; }
  const OutputFolder& folder() const { return folder_; }

  // Returns false if other launchers of the same job are still running. The last launcher reports for the whole job.
  bool is_last() const { return is_last_; }

  // Adds the machine's peaks to the recording first, so that a report made elsewhere is the same. Throws Error.
  Profile analyse();

 private:
  void store_run_facts();
  void run_program();
  void measure_peaks_for_captures() const;
  void store(const Event& event) { file_.store(event); }
  std::map<std::string, std::string> variables_for(const Options& options, const GpuRequest& gpu);

  RunRequest request_;
  std::optional<perf::CounterPlan> counters_;  // It is made before folder_, so a mistyped event leaves no folder.
  JobRank job_;
  OutputFolder folder_;
  std::filesystem::path cache_;
  recording::Destination destination_;
  LauncherFile file_;
  bool has_start_on_disk_ = false;
  int wait_status_ = 0;
  bool is_last_ = true;
};

}  // namespace layerprof
