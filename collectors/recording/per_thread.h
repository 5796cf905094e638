// Gives each thread of the profiled program a Recorder of its own, so that recording takes no lock.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "encoder.h"
#include "file_writer.h"
#include "schedule.h"
#include "step_kinds.h"

namespace layerprof::recording {

template <typename Recorder>
class PerThread {
 public:
  // Before any recording; later calls do nothing. Forked children go on in files of their own.
  static void start(const Destination& destination) {
    if (destination_ || destination_.exchange(new Destination(destination))) return;
    Schedule::attach(destination);
    StepKind::start(destination);
    pthread_atfork(nullptr, nullptr, [] {
      // Left in memory, because the child may return into a call that still points at it.
      if (auto* inherited = std::exchange(recorder_, nullptr)) inherited->file_.abandon();
    });
  }

  // The calling thread's recorder, made on first use. Null before start(), after an error and while the thread exits.
  static Recorder* current() {
    if (!recorder_ && !exiting_ && destination_) [[unlikely]] {
      thread_local const CloseAtThreadExit closer;
      recorder_ = new Recorder(*destination_, getpid(), gettid());
    }
    return existing();
  }

  // The same, but never made here.
  static Recorder* existing() {
    Recorder* recorder = recorder_;
    return recorder && recorder->file_.error() == 0 ? recorder : nullptr;
  }

  void fact(std::string_view key, std::string_view value) {
    file_.append(Encoder().tag(RecordType::fact).text(key).text(value).bytes());
  }
  void note(std::string_view code, std::string_view message) {
    file_.append(Encoder().tag(RecordType::note).text(code).text(message).bytes());
  }
  void stop(int error) { file_.stop(error); }

 protected:
  PerThread(const Destination& destination, int pid, int tid) : file_(destination, pid, tid) {}

  FileWriter file_;

 private:
  struct CloseAtThreadExit {
    ~CloseAtThreadExit() {
      exiting_ = true;
      delete std::exchange(recorder_, nullptr);
    }
  };

  // Never freed: threads may still record while the process exits.
  static inline std::atomic<const Destination*> destination_;
  // Plain values, so that they can still be read after the thread's destructors have run.
  static inline thread_local Recorder* recorder_ = nullptr;
  static inline thread_local bool exiting_ = false;
};

}  // namespace layerprof::recording
