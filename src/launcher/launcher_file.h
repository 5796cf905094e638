// Writes a launcher's own file of a recording, which describes the run as a whole.
#pragma once

#include <cstdint>
#include <vector>

#include "collectors/recording/offline/reader.h"
#include "collectors/recording/writer/file_writer.h"
#include "layerprof/profile/profile.h"
#include "src/base/requests.h"

namespace layerprof {

// Returns the time since 1970. It also serves as the id of a new run, so that a later run gets a larger id.
std::uint64_t wall_clock_ns();

// Returns the terms that the flags ask for. `launchers` is the number of launchers that share the size budget.
recording::Schedule::Terms terms_for(const RunRequest& request, int launchers = 1);

class LauncherFile {
 public:
  explicit LauncherFile(const recording::Destination& destination)
      : destination_(destination), file_(destination, 0, 0) {}

  void store(const Event& event);
  EventSink sink() {
    return [this](const Event& event) { store(event); };
  }
  // Stores the facts about this machine and this release.
  void store_machine();
  void store_counters(const CpuRequest& request);
  // Moves the nodes of ONNX Runtime's profiles into the recording. Call this once the program has stopped recording.
  void add_onnx_nodes();

  const recording::FileWriter& file() const { return file_; }
  // Opens the recording. A full disk may have refused this file's last events, and the result has them all the same.
  std::vector<recording::Launcher> open_launchers() const;

 private:
  recording::Destination destination_;
  recording::FileWriter file_;
  std::vector<Event> unsaved_;  // These events could not be written to file_.
};

// Analyses the recording that `file` belongs to. The peaks that the analysis uses are added to that file, so that a
// report made elsewhere is the same. They come from `cache`, and are measured only if `may_measure_peaks` is true.
// Throws Error.
Profile analyse_recording(LauncherFile& file, const std::filesystem::path& cache, bool may_measure_peaks);

}  // namespace layerprof
