// Writes the GPU events and notes that belong to no particular thread of the program. Any thread may use a ProcessLog.
// It still works at exit, when the threads' own recorders are closed.
#pragma once

#include <unistd.h>

#include <exception>
#include <mutex>
#include <string>

#include "collectors/cupti/library.h"
#include "collectors/recording/writer/gpu_recorder.h"
#include "layerprof/events/note_codes.h"

namespace layerprof::cupti {

class ProcessLog {
 public:
  ProcessLog(const recording::Destination& destination, int pid) : recorder_(destination, pid, 0) {}

  // Calls `action` with the recorder, under a lock. `action` must not make CUPTI deliver records, which would deadlock.
  template <typename Action>
  void use(Action&& action) {
    const std::scoped_lock guard(lock_);
    recorder_.follow_epoch();
    action(recorder_);
  }

  template <typename Item>
  void write(const Item& item) {
    use([&](auto& recorder) { recorder.write(item); });
  }

  void flush() {
    use([](auto& recorder) { recorder.flush(); });
  }

  void note(std::string_view code, std::string_view message) {
    use([&](auto& recorder) { recorder.note(code, message); });
  }

  // Runs `action` and returns whether it succeeded. If it throws, this writes a note that consists of `consequence` and
  // the exception's message.
  template <typename Action>
  bool attempt(std::string_view consequence, Action&& action) {
    try {
      action();
      return true;
    } catch (const std::exception& error) {
      const auto* cupti_error = dynamic_cast<const CuptiError*>(&error);
      use([&](auto& recorder) {
        recorder.note(cupti_error ? cupti_error->code() : note_codes::collector_failed,
                      std::string(consequence) + ' ' + error.what());
      });
      return false;
    }
  }

 private:
  std::mutex lock_;
  recording::GpuRecorder recorder_;
};

}  // namespace layerprof::cupti
