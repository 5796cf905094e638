#include "collectors/injected/onnxruntime/session_log.h"

#include <sys/file.h>
#include <sys/resource.h>

#include <atomic>
#include <fstream>

#include "collectors/onnx/model_name.h"
#include "collectors/onnx/session_files.h"
#include "collectors/posix/mapped_file.h"
#include "collectors/recording/writer/thread_recorder.h"
#include "layerprof/events/note_codes.h"

namespace layerprof::onnx {
namespace {

namespace fs = std::filesystem;
using recording::now_ns;
using recording::ThreadRecorder;

// Each profiled session costs an extra model load and a profile on disk, so their number is limited.
constexpr int max_profiled_sessions = 64;
// A profile covers one warm-up run and between 3 and 100 steady runs. It ends early after max_events node events,
// because the session's next run has to wait while the profile is written, for up to a second.
constexpr std::int64_t min_runs = 4;
constexpr std::int64_t max_runs = 101;
constexpr std::int64_t max_events = 50'000;
// The events of a Loop node cannot be counted in advance, so the profile also has a time limit. Reaching ONNX Runtime's
// limit of a million events takes longer than this.
constexpr std::int64_t max_profiling_ns = 3'000'000'000;

void note(std::string_view code, const std::string& message) {
  if (auto* recorder = ThreadRecorder::current()) recorder->note(code, message);
}

// Creates `folder`. Returns the reason if a profile cannot be stored there.
std::optional<std::string> make_profile_folder(const fs::path& folder) {
  constexpr std::uintmax_t needed_bytes = 256 << 20;
  // Exceeding RLIMIT_FSIZE would kill the program.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  std::error_code error;
  const auto free_bytes = fs::space(folder.parent_path(), error).available;
  if (!error && std::min<std::uintmax_t>(free_bytes, limit.rlim_cur) < needed_bytes)
    return "There is not enough space. Use -o to choose a folder with 256 MB free.";
  if (!error && fs::create_directory(folder, error)) return std::nullopt;
  return "The program cannot write to the output folder: " + error.message() + '.';
}

}  // namespace

std::shared_ptr<SessionLog> SessionLog::open(const std::string& path, std::string_view bytes, bool is_new) {
  static std::atomic<int> opened;
  static std::atomic<const recording::Destination*> counted_destination;
  if (!ThreadRecorder::current()) return nullptr;
  const auto* destination = recording::Destination::current();
  if (counted_destination.exchange(destination) != destination) opened = 0;
  auto log = std::make_shared<SessionLog>();
  // The time serves as the session's id. It is unique enough across processes, and stays valid in a forked child.
  Span span{.name = path.empty() ? std::string(session_type) : model_name(path),
            .type = std::string(session_type),
            .instance = now_ns()};
  const fs::path folder =
      fs::path(destination->folder) /
      (std::to_string(destination->run) + '-' + std::to_string(span.instance) + std::string(session_files::extension));
  if (!is_new || destination->terms.is_paused()) {
    // ONNX Runtime can profile only a session's first runs. The analysis says so in a note.
  } else if (++opened > max_profiled_sessions) {
    note(note_codes::session_not_profiled,
         "A process created more than 64 ONNX Runtime sessions. The later sessions have step times but no layers.");
  } else if (const auto failure = make_profile_folder(folder)) {
    note(note_codes::session_not_profiled,
         "ONNX Runtime's profile cannot be written, so its sessions have step times but no layers. " + *failure);
  } else {
    log->folder_ = folder;
    try {
      const auto file = path.empty() ? nullptr : std::make_unique<MappedFile>(path);
      if (file) bytes = file->bytes();
      log->original_ = read_graph(bytes);
      log->model_folder_ = fs::path(path).parent_path();
      log->nodes_ = std::ssize(log->original_->nodes);
      std::ofstream(folder / session_files::original, std::ios::binary) << without_weights(bytes);
    } catch (const std::exception&) {
      // This happens for a model in ORT format. The launcher adds a note about what is missing.
      log->nodes_ = 0;
    }
  }
  for (auto* encoded : {&log->profiled_span_, &log->unprofiled_span_}) {
    recording::Encoder out;
    recording::encode_span(out, span);
    *encoded = out.bytes();
    span.unprofiled = true;
  }
  return log;
}

std::string SessionLog::profile_prefix() const { return folder_ / session_files::profile_prefix; }

void SessionLog::keep_optimised_graph(const SaveGraph& save) {
  if (!original_) return;
  try {
    const std::string optimised = capture_optimised_graph(*original_, model_folder_, save);
    nodes_ = std::ssize(read_graph(optimised).nodes);
    std::ofstream(folder_ / session_files::optimised, std::ios::binary) << optimised;
  } catch (const std::exception&) {
    return;  // The launcher adds a note about what is unknown without the optimised graph.
  }
}

void SessionLog::begin_profile(std::int64_t start_ns, bool is_owned_by_program) {
  const std::int64_t wall_ns = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  const auto steady_ns = now_ns();
  // ONNX Runtime's start time is on the wall clock if it was built with libstdc++, and on the steady clock with libc++.
  if (std::abs(start_ns - wall_ns) < std::abs(start_ns - steady_ns)) start_ns += steady_ns - wall_ns;
  std::ofstream(folder_ / session_files::start) << start_ns;
  original_.reset();
  program_owns_profile_ = is_owned_by_program;
  state_ = State::profiling;
}

void SessionLog::discard() {
  std::error_code ignored;
  if (!folder_.empty()) fs::remove_all(folder_, ignored);
}

bool SessionLog::may_have_to_wait() {
  const std::lock_guard lock(mutex_);
  return state_ != State::unprofiled;
}

bool SessionLog::admit() {
  std::unique_lock lock(mutex_);
  // This wait has a limit, because the runs in progress may themselves be waiting for this run.
  ended_.wait_for(lock, std::chrono::seconds(2), [&] { return state_ != State::draining; });
  ended_.wait(lock, [&] { return state_ != State::ending; });
  ++active_runs_;
  return state_ != State::unprofiled;
}

void SessionLog::begin_run(const void* token, bool is_profiled, const std::vector<Tensor>& inputs) {
  auto* recorder = ThreadRecorder::current();
  if (!recorder) return;
  recording::Encoder values;
  for (const auto& input : inputs) values.tensor(input.dtype, input.device, input.storage, input.shape);
  recorder->begin(token, SpanKind::layer, is_profiled ? profiled_span_ : unprofiled_span_, values.bytes());
}

bool SessionLog::has_enough(std::int64_t time_ns) const {
  constexpr std::int64_t usual_nodes = 1000;
  const auto events = runs_ * (nodes_ > 0 ? nodes_ : usual_nodes);
  return has_limits_ && !program_owns_profile_ && runs_ >= min_runs &&
         (runs_ >= max_runs || events >= max_events || time_ns - first_end_ns_ > max_profiling_ns);
}

bool SessionLog::end_run(const void* token, bool failed) {
  const auto time_ns = now_ns();
  if (auto* recorder = ThreadRecorder::existing()) recorder->end(token, time_ns, std::nullopt, failed);
  const std::lock_guard lock(mutex_);
  --active_runs_;
  if (runs_++ == 0) first_end_ns_ = time_ns;
  if (state_ == State::profiling && has_enough(time_ns)) state_ = State::draining;
  return state_ == State::draining && active_runs_ == 0;
}

void SessionLog::end_profile_for_async(const std::function<void()>& end) {
  std::unique_lock lock(mutex_);
  if (std::exchange(has_run_async_, true)) return;
  has_limits_ = false;
  if (state_ == State::draining) state_ = State::profiling;
  lock.unlock();
  note(note_codes::session_async,
       "ONNX Runtime's asynchronous runs are not recorded, and later runs of the same session have no layers. Use the "
       "synchronous call while profiling.");
  if (!program_owns_profile_) end();
}

void SessionLog::end_profile(const std::function<std::string()>& end) {
  std::unique_lock lock(mutex_);
  if (state_ == State::unprofiled || state_ == State::ending || active_runs_ > 0) return;
  state_ = State::ending;
  lock.unlock();
  // Forked children write their profiles to the same open file, so the writes are serialised.
  const int folder = ::open(folder_.c_str(), O_RDONLY | O_CLOEXEC);
  flock(folder, LOCK_EX);
  const std::string path = end();
  std::error_code ignored;
  if (program_owns_profile_) fs::copy_file(path, profile_prefix(), fs::copy_options::overwrite_existing, ignored);
  close(folder);
  lock.lock();
  state_ = State::unprofiled;
  ended_.notify_all();
}

}  // namespace layerprof::onnx
