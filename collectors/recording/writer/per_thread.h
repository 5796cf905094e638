// Gives each thread of the profiled program a Recorder of its own, so that recording takes no lock. Recorder is the
// class that derives from PerThread. Any thread may call the static functions, and only a recorder's own thread may
// call the others.
//
// PerThread owns the recorders that current() makes. A thread that ends leaves its recorder as a spare for the next new
// thread. Some servers start a thread for each request, and such a thread then needs no new file and does not have to
// define the model's layers again.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <utility>

#include "collectors/recording/format/encoder.h"
#include "collectors/recording/writer/file_writer.h"
#include "collectors/recording/writer/schedule.h"

namespace layerprof::recording {

template <typename Recorder>
class PerThread {
 public:
  // Call this before any recording. A later call for another run moves the recorders to that run. A forked child
  // continues to record, in files of its own.
  static void start(const Destination& destination) {
    destination.make_current();
    static std::atomic<bool> is_first = true;
    if (!is_first.exchange(false)) return;
    // The destructor of a thread_local would cost each new thread some microseconds, and the loader's lock.
    pthread_key_create(&exit_key_, [](void* /*value*/) { close_at_thread_exit(); });
    std::atexit(close_at_thread_exit);
    has_started_ = true;
    pthread_atfork(nullptr, nullptr, [] {
      // The inherited recorder is leaked, because the child may return into a call that still points at it.
      if (auto* inherited = std::exchange(recorder_, nullptr)) inherited->file_.abandon();
      for (auto& spare : spares_) spare = nullptr;
    });
  }

  // Returns the calling thread's recorder, and makes it on first use. The result is null before start(), after an error
  // and while the thread exits.
  static Recorder* current() {
    Recorder* recorder = recorder_;
    if (!recorder) [[unlikely]] {
      if (exiting_ || !has_started_ || Schedule::current().is_stopped()) return nullptr;
      pthread_setspecific(exit_key_, &exit_key_);
      recorder = take_spare();
      recorder_ = recorder = recorder ? recorder : new Recorder(*Destination::current(), getpid(), gettid());
    }
    recorder->follow_epoch();
    return recorder->file_.error() == 0 ? recorder : nullptr;
  }

  // Works like current(), but never makes a recorder, and leaves it in its epoch.
  static Recorder* existing() {
    Recorder* recorder = recorder_;
    return recorder && recorder->file_.error() == 0 ? recorder : nullptr;
  }

  // Catches up with Schedule::epoch(), unless the recorder is in the middle of something that must stay in one file.
  void follow_epoch() {
    if (epoch_ == Schedule::epoch()) [[likely]] {
      return;
    }
    if (file_.error() != 0 || static_cast<Recorder*>(this)->can_change_file()) enter_epoch();
  }

  void fact(std::string_view key, std::string_view value) {
    append_context(Encoder().tag(RecordType::fact).text(key).text(value).bytes());
  }
  // A note is not repeated, because some notes arise in every step.
  void note(std::string_view code, std::string_view message) {
    const auto hash = std::hash<std::string_view>()(message);
    if (std::exchange(last_note_, hash) != hash)
      append_context(Encoder().tag(RecordType::note).text(code).text(message).bytes());
  }
  void flush() { file_.flush(); }
  void stop(int error) { file_.stop(error); }

  // A Recorder may hide these functions with its own. is_idle() says whether another thread could take the recorder
  // over, and begin_thread() resets the per-thread state when that happens. begin_epoch() resets what the recorder
  // knows about the program, and begin_file() what it knows about its file.
  bool is_idle() const { return true; }
  void begin_thread() {}
  bool can_change_file() const { return true; }
  void begin_epoch() {}

 protected:
  PerThread(const Destination& destination, int pid, int tid)
      : epoch_(Schedule::epoch()), file_(destination, pid, tid, Schedule::current().temporary_window()) {}

  // Appends a record that the reports of all later windows need.
  void append_context(std::string_view record) {
    file_.retain();
    file_.append(record);
    file_.flush();
  }

  bool is_in_epoch() const { return epoch_ == Schedule::epoch(); }
  // A paused run has separate files for each epoch, so that the files of a window can be removed after it.
  static bool needs_new_file(const FileWriter& file) {
    return Schedule::current().terms().is_paused() || file.run() != Destination::current()->run;
  }
  [[gnu::noinline]] void enter_epoch() {
    epoch_ = Schedule::epoch();
    static_cast<Recorder*>(this)->begin_epoch();
    if (!needs_new_file(file_)) return;
    if (file_.run() != Destination::current()->run) last_note_ = 0;
    const int tid = file_.tid();
    std::destroy_at(&file_);
    std::construct_at(&file_, *Destination::current(), getpid(), tid, Schedule::current().temporary_window());
    static_cast<Recorder*>(this)->begin_file();
  }

  std::uint64_t epoch_;
  FileWriter file_;

 private:
  static void close_at_thread_exit() {
    exiting_ = true;
    Recorder* recorder = std::exchange(recorder_, nullptr);
    if (recorder && !keep_spare(recorder)) delete recorder;
  }

  static bool keep_spare(Recorder* recorder) {
    recorder->flush();
    if (recorder->file_.error() != 0 || !recorder->is_idle()) return false;
    for (auto& spare : spares_) {
      if (Recorder* none = nullptr; spare.compare_exchange_strong(none, recorder)) return true;
    }
    return false;
  }

  static Recorder* take_spare() {
    for (auto& spare : spares_) {
      Recorder* recorder = spare.load(std::memory_order_relaxed) ? spare.exchange(nullptr) : nullptr;
      if (!recorder) continue;
      recorder->file_.change_thread(gettid());
      recorder->begin_thread();
      return recorder;
    }
    return nullptr;
  }

  std::size_t last_note_ = 0;  // a hash of the latest note's message

  static inline std::array<std::atomic<Recorder*>, 64> spares_;
  static inline std::atomic<bool> has_started_;
  static inline pthread_key_t exit_key_;
  // These variables have no destructors, so they can still be read after the thread's destructors have run.
  static inline thread_local Recorder* recorder_ = nullptr;
  static inline thread_local bool exiting_ = false;
};

}  // namespace layerprof::recording
