// Records a window of a job that `layerprof run` is running, as a recording of its own.
//
// The job's processes record the window's steps into the job's folder, from where they are copied afterwards. The CPU's
// counters and stacks are read by this process's own helpers, so that a paused job needs no perf events.
#pragma once

#include <list>
#include <optional>

#include "collectors/recording/offline/window_copy.h"
#include "collectors/recording/offline/window_requests.h"
#include "layerprof/profile/profile.h"
#include "src/base/interruptible_wait.h"
#include "src/launcher/cpu_watcher.h"
#include "src/launcher/launcher_file.h"
#include "src/output/output_folder.h"

namespace layerprof {

// Call the member functions in the order in which they are declared. They all throw Error.
class JobCapture {
 public:
  // Connects to the job's launchers on this machine, and opens the output folder.
  explicit JobCapture(const CaptureRequest& request);
  JobCapture(const JobCapture&) = delete;
  JobCapture& operator=(const JobCapture&) = delete;
  ~JobCapture();

  // Opens the window, which ends by itself after `duration_ns`. Returns the time of that end.
  std::int64_t begin(std::int64_t duration_ns);
  bool has_job_ended() const;
  // Ends the window if it is still open, waits for the steps that began in it, and copies them.
  void end(const InterruptibleWait& wait);
  // The machine's peaks are measured only if `may_measure_peaks` is true, because that would slow a running job.
  Profile analyse(bool may_measure_peaks);

  const OutputFolder& folder() const { return *folder_; }

 private:
  // Holds what belongs to one of the job's launchers.
  struct Part {
    Part(recording::WindowClient connected, recording::Launcher of_job)
        : client(std::move(connected)), launcher(std::move(of_job)) {}

    recording::WindowClient client;
    recording::Launcher launcher;
    recording::JobWindow window;
    std::optional<LauncherFile> file;
    recording::Destination destination;
    std::optional<CpuWatcher> cpu_watcher;
  };

  void connect_to_launchers();
  void prepare(Part& part);
  void watch_cpu(Part& part);
  void end_window(Part& part) const;
  void copy(Part& part) const;

  CaptureRequest request_;
  std::optional<perf::CounterPlan> counters_;
  std::list<Part> parts_;
  std::optional<OutputFolder> folder_;
  std::uint64_t began_wall_ns_ = 0;
};

}  // namespace layerprof
