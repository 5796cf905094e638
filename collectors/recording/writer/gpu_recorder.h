// Writes GPU events and finished NVTX ranges. The analysis joins these events by time and id, so they may come in any
// order.
//
// One thread at a time may use a GpuRecorder. The write functions copy their arguments and keep no reference to them.
#pragma once

#include <cstdint>
#include <string_view>

#include "collectors/recording/writer/definitions.h"
#include "collectors/recording/writer/per_thread.h"
#include "layerprof/events/event.h"

namespace layerprof::recording {

// Describes a kernel, copy or memset as Routine does, but owns no memory, so making one does not allocate.
struct RoutineView {
  GpuAction action = GpuAction::kernel;
  std::string_view name;
  Encoder::Sizes grid;
  Encoder::Sizes block;
  int registers = 0;
  std::int64_t shared_bytes = 0;
};

class GpuRecorder : public PerThread<GpuRecorder> {
 public:
  GpuRecorder(const Destination& destination, int pid, int tid) : PerThread(destination, pid, tid) {}

  void begin_file();
  void change_thread(int tid) { file_.change_thread(tid); }
  // Flushes all events so far, and returns the file.
  const FileWriter& file() {
    flush();
    return file_;
  }

  void write(const Launch& launch);
  void write(const GraphNode& node);
  void write(const GpuWork& work, const RoutineView& routine);
  void write(const GpuSample& sample);
  void write(const GpuRange& range);
  void write(const GpuDevice& device);
  void write(const Pause& pause);
  void write(const Skipped& skipped) {
    file_.append_numbers(RecordType::skipped, skipped.kind, skipped.correlation, skipped.steps, skipped.total_ns);
  }
  // Writes an NVTX range that has ended.
  void range(std::int64_t time_ns, std::int64_t end_ns, std::string_view name);

 private:
  Definitions routines_{RecordType::define_routine};
  Definitions spans_{RecordType::define_span};
  IntervalClock clock_;
};

}  // namespace layerprof::recording
