// Records the runs of one ONNX Runtime session, and controls that session's profiler. Any thread may use a SessionLog.
//
// ONNX Runtime's profiler slows down each node, keeps its events in memory until it is ended, stops at a million events
// and cannot be restarted. So only the first runs are profiled, and the later, unprofiled runs are only timed. The
// profiler must not be ended while a run is in progress.
#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "collectors/injected/onnxruntime/optimised_graph.h"
#include "layerprof/events/event.h"

namespace layerprof::onnx {

// At most this many inputs of a run are recorded. The first is reported as the step's input. The others show whether
// the unprofiled steps are comparable to the profiled ones.
inline constexpr std::size_t max_described_inputs = 8;

class SessionLog {
 public:
  // The model is the file at `path`, or `bytes` if the path is empty. Returns null if nothing is being recorded. A
  // session that is not new was created before layerprof started, and can only be timed.
  static std::shared_ptr<SessionLog> open(const std::string& path, std::string_view bytes, bool is_new = true);

  // Returns false for a session whose runs are only timed.
  bool wants_profile() const { return !folder_.empty(); }
  std::string profile_prefix() const;

  // Call this before creating the program's session, so that the two sessions are never in memory at the same time.
  void keep_optimised_graph(const SaveGraph& save);
  // `start_ns` is the start time that ONNX Runtime reports. A profile that the program turned on is never ended early.
  void begin_profile(std::int64_t start_ns, bool is_owned_by_program);
  // Deletes the session's files. Call this if the session could not be created.
  void discard();

  // Returns whether admit() may block, in which case the caller should first release locks such as the GIL.
  bool may_have_to_wait();
  // Call this before each run. It waits while the profile is being ended, and returns whether the run is profiled.
  bool admit();
  void begin_run(const void* token, bool is_profiled, const std::vector<Tensor>& inputs);
  // Returns true if the caller must now call end_profile().
  bool end_run(const void* token, bool failed);

  // `end` must end ONNX Runtime's profile and return its path. It is called at most once, and never during a run.
  void end_profile(const std::function<std::string()>& end);
  // Call this before an asynchronous run. The end of such a run cannot be observed, so the profile could never be ended
  // safely afterwards. This calls `end` to end it now, unless the profile is the program's own.
  void end_profile_for_async(const std::function<void()>& end);
  bool program_owns_profile() const { return program_owns_profile_; }
  // Removes the limits on the profile's length, for a caller that decides for itself when to call end_profile().
  void lift_limits() { has_limits_ = false; }

 private:
  // A profile that has enough runs is `draining` until the runs in progress finish, and `ending` while it is written.
  enum class State : std::uint8_t { unprofiled, profiling, draining, ending };

  bool has_enough(std::int64_t time_ns) const;

  std::filesystem::path folder_;
  std::filesystem::path model_folder_;
  std::optional<Graph> original_;  // The graph is kept only until the session has been created.
  std::string profiled_span_;
  std::string unprofiled_span_;
  std::int64_t nodes_ = 0;
  bool program_owns_profile_ = false;
  bool has_limits_ = true;

  std::mutex mutex_;
  std::condition_variable ended_;
  State state_ = State::unprofiled;
  int active_runs_ = 0;
  std::int64_t runs_ = 0;
  std::int64_t first_end_ns_ = 0;
  bool has_run_async_ = false;
};

}  // namespace layerprof::onnx
