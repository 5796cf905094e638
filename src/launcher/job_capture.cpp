#include "src/launcher/job_capture.h"

#include <fmt/format.h>

#include <algorithm>

#include "collectors/posix/clock.h"
#include "collectors/posix/processes.h"
#include "collectors/recording/writer/buffer_requests.h"
#include "layerprof/base/error.h"
#include "layerprof/events/note_codes.h"
#include "src/base/installation.h"

namespace layerprof {
namespace {

namespace fs = std::filesystem;
using recording::now_ns;

// These facts of a job's launcher hold for its windows too. The others describe the job's own recording.
constexpr auto inherited_facts =
    std::to_array<std::string_view>({"job", "rank", "ranks", "machine", "layerprof", "cpus", "cores"});

// The job's flags are the defaults for the window's report.
Options options_of_window(Options given, const Options& of_job, const recording::JobWindow& window) {
  given = given.over(of_job);
  given.from_ns = window.from_ns;
  given.until_ns = window.until_ns;
  return given;
}

}  // namespace

JobCapture::JobCapture(const CaptureRequest& request) : request_(request), counters_(plan_counters(request.run.cpu)) {
  connect_to_launchers();
  folder_.emplace(request.run.folder, JobRank{});
  if (request.run.cpu.stacks) folder_->check_stacks_file();
}

// Helper processes must be finished in reverse order.
JobCapture::~JobCapture() {
  while (!parts_.empty()) parts_.pop_back();
}

void JobCapture::connect_to_launchers() {
  const fs::path recording = request_.job_folder / recording::folder_name;
  const std::string name = request_.job_folder.string();
  std::error_code error;
  if (const fs::directory_iterator entries(recording, error); error == std::errc::permission_denied)
    throw Error(fmt::format("{}: {}; only the job's own user may capture it", name, error.message()));
  const auto launchers = recording::launchers_in(recording);
  if (launchers.empty())
    throw Error(fmt::format("{}: no job records there; give the folder that `layerprof run -o` was given", name));
  for (const auto& launcher : launchers) {
    auto client = launcher.facts.contains("ended") ? std::nullopt : recording::WindowClient::connect(launcher.run);
    if (!client) continue;
    parts_.emplace_back(std::move(*client), launcher).window = {recording, launcher.run, 0, 0, request_.only_process};
  }
  if (!parts_.empty()) return;
  if (std::ranges::all_of(launchers, [](const auto& each) { return each.facts.contains("ended"); }))
    throw Error(fmt::format("{0}: the job has ended; `layerprof report {0}` reports what it recorded", name));
  throw Error(
      fmt::format("{}: the job was killed, or it runs on another machine or in another network namespace; run "
                  "this command where the job runs",
                  name));
}

void JobCapture::watch_cpu(Part& part) {
  // The ids in the job's files are those of its own PID namespace.
  const pid_t program = std::atoi(part.launcher.fact("program").c_str());
  if (!request_.only_process && (part.client.launcher() == 0 || parent_of(program) != part.client.launcher())) {
    return part.file->store(Note{note_codes::no_perf,
                                 "CPU counters and stacks were not recorded, because the job is in another PID "
                                 "namespace. Run `layerprof capture` inside the job's container."});
  }
  const perf::Target target = request_.only_process ? perf::Target::running_process : perf::Target::running_family;
  part.file->store_counters(request_.run.cpu);
  recording::Schedule::attach(part.destination);
  part.cpu_watcher.emplace(part.destination, *counters_, request_.run.cpu, target);
  recording::Schedule::detach();
  part.cpu_watcher->attach(request_.only_process ? static_cast<pid_t>(*request_.only_process) : program);
}

void JobCapture::prepare(Part& part) {
  const auto terms = terms_for(request_.run, static_cast<int>(parts_.size()));
  part.destination = {folder_->recording().string(), wall_clock_ns(), terms};
  part.file.emplace(part.destination);
  part.file->store(Fact{"captured", "yes"});
  for (const auto& [key, value] : part.launcher.facts) {
    if (std::ranges::count(inherited_facts, key) > 0) part.file->store(Fact{key, value});
  }
  if (counters_) watch_cpu(part);
  recording::request_save(part.window.run);
  part.window.skipped_before = recording::skipped_totals_of(part.window.folder, part.window.run);
}

std::int64_t JobCapture::begin(std::int64_t duration_ns) {
  for (Part& part : parts_) prepare(part);
  began_wall_ns_ = wall_clock_ns();
  for (Part& part : parts_) {
    const auto& terms = part.destination.terms;
    const auto state = part.client.ask({duration_ns, terms.budget_bytes, terms.detail});
    if (!state) {
      for (const Part& each : parts_) folder_->remove_run(each.destination.run);
      throw Error(fmt::format("{}: the job has ended, or does not answer", request_.job_folder.string()));
    }
    part.window.from_ns = state->from_ns;
    part.window.until_ns = state->until_ns;
  }
  return parts_.back().window.until_ns;
}

bool JobCapture::has_job_ended() const {
  return std::ranges::all_of(parts_, [](const Part& part) { return part.client.has_ended(); });
}

void JobCapture::end_window(Part& part) const {
  recording::JobWindow& window = part.window;
  const auto state = part.client.ask({});
  window.until_ns = state ? state->until_ns : std::min(window.until_ns, now_ns());
  if (state && state->stride > 1) part.file->store(Fact{"thinned", "yes"});
  recording::request_save(window.run);
  window.skipped_after = recording::skipped_totals_of(window.folder, window.run);
}

void JobCapture::copy(Part& part) const {
  const recording::JobWindow& window = part.window;
  LauncherFile& file = *part.file;
  recording::request_save(window.run);
  // The launcher may have added a note since the window began.
  const auto launchers = recording::launchers_in(window.folder);
  const auto latest = std::ranges::find(launchers, window.run, &recording::Launcher::run);
  const recording::Launcher& launcher = latest == launchers.end() ? part.launcher : *latest;
  file.store(options_of_window(request_.run.options, launcher.options, window));
  for (const auto& note : launcher.notes) file.store(note);
  recording::copy_window(window, part.destination);
  file.store(Fact{"began", std::to_string(began_wall_ns_)});
  file.store(Fact{"ended", std::to_string(began_wall_ns_ + (window.until_ns - window.from_ns))});
}

void JobCapture::end(const InterruptibleWait& wait) {
  constexpr std::int64_t max_step_ns = 30'000'000'000;
  // The GPU tracer records finished work five times per second, and a step may be longer than expected.
  constexpr std::int64_t margin_ns = 300'000'000;
  for (Part& part : parts_) end_window(part);
  const auto have_steps_ended = [](const Part& part) {
    const auto state = part.client.ask({});
    return !state || state->busy_until_ns < now_ns();
  };
  // A block of Python has ended its own steps.
  if (!request_.only_process)
    wait.until(now_ns() + max_step_ns, [&] { return std::ranges::all_of(parts_, have_steps_ended); });
  wait.until(now_ns() + margin_ns, [&] { return has_job_ended(); });
  for (auto part = parts_.rbegin(); part != parts_.rend(); ++part) {
    if (part->cpu_watcher && !part->cpu_watcher->finish()) part->file->store(CpuWatcher::failure_note());
  }
  folder_->release_reserve();
  for (Part& part : parts_) copy(part);
  for (Part& part : parts_) part.client.disconnect();
  folder_->remove_earlier_runs();  // A window cannot be recorded again, so the earlier one is kept until now.
}

Profile JobCapture::analyse(bool may_measure_peaks) {
  return analyse_recording(*parts_.front().file, cache_folder(folder_->path() / "cache"), may_measure_peaks);
}

}  // namespace layerprof
