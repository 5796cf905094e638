// Writes finished events of one thread, with the times that they already have. The launcher uses this for its own file,
// and to add events to a thread's file after the run.
//
// An EventWriter owns its file, and one thread at a time may use it.
#pragma once

#include "collectors/recording/writer/span_writer.h"

namespace layerprof::recording {

// Appends a record that holds the event as JSON. This suits rare events, which have no record type of their own.
void append_as_json(FileWriter& file, const Event& event);

class EventWriter {
 public:
  EventWriter(const Destination& destination, int pid, int tid) : file_(destination, pid, tid) {}

  // If a span begins or ends before the previous time in the file, its time is raised to that time.
  void write(const Event& event);
  void begin(std::int64_t time_ns, const Span& span, const Values* inputs);
  void end(std::int64_t time_ns, const Values* outputs, bool failed = false);

  void change_thread(int tid) { file_.change_thread(tid); }

  // Flushes all events so far, and returns the file.
  const FileWriter& file() {
    file_.flush();
    return file_;
  }

 private:
  std::uint32_t define(const Values* values);

  FileWriter file_;
  SpanWriter writer_{file_};
};

}  // namespace layerprof::recording
