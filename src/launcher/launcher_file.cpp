#include "src/launcher/launcher_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <cmath>

#include "collectors/import/onnxruntime/splice.h"
#include "collectors/recording/offline/event_writer.h"
#include "layerprof/events/note_codes.h"
#include "src/output/analysis.h"
#include "src/peaks/store.h"
#include "src/peaks/topology.h"

namespace layerprof {

std::uint64_t wall_clock_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

recording::Schedule::Terms terms_for(const RunRequest& request, int launchers) {
  using recording::DetailMode;
  constexpr double default_bytes = 100e6;
  constexpr double least_share_bytes = 4e6;
  const std::string& level = request.detail.level;
  const double bytes = request.detail.max_bytes.value_or(level == "full" ? 0 : default_bytes);
  // Stacks and GPU counters are reported by operator. The GPU counts only some steps, so every step needs operators.
  const DetailMode detail = level == "full" || request.gpu.counters != "none" ? DetailMode::full
                            : request.cpu.stacks && level.empty()             ? DetailMode::with_operators
                                                                              : DetailMode::automatic;
  return {.budget_bytes = std::llround(std::max(bytes / std::max(launchers, 1), std::min(bytes, least_share_bytes))),
          .step_key = request.options.step ? recording::step_key(*request.options.step) : 0,
          .warmup = request.options.warmup.value_or(1),
          .detail = detail};
}

void LauncherFile::store(const Event& event) {
  recording::append_as_json(file_, event);
  file_.flush();
  if (file_.error() != 0) unsaved_.push_back(event);
}

void LauncherFile::store_machine() {
  store(Fact{"machine", peaks::machine()});
  store(Fact{"layerprof", LAYERPROF_VERSION});
  const auto topology = peaks::read_topology();
  store(Fact{"cpus", std::to_string(topology.granted_cpus)});
  if (!topology.caches.empty()) store(Fact{"cores", std::to_string(topology.caches.front().copies)});
}

void LauncherFile::store_counters(const CpuRequest& request) {
  if (!request.events.empty()) store(Fact{"events", fmt::format("{}", fmt::join(request.events, ","))});
}

void LauncherFile::add_onnx_nodes() {
  try {
    onnx::splice_sessions(destination_, sink());
  } catch (const std::exception& error) {
    store(Note{note_codes::session_nodes_lost,
               fmt::format("ONNX Runtime's nodes could not be added to the recording: {}.", error.what())});
  }
}

std::vector<recording::Launcher> LauncherFile::open_launchers() const {
  auto launchers = recording::open_job(destination_.folder);
  const auto own = std::ranges::find(launchers, destination_.run, &recording::Launcher::run);
  if (unsaved_.empty() || own == launchers.end()) return launchers;
  own->events = [saved = own->events, unsaved = unsaved_](const EventSink& sink) {
    saved([&](const Event& event) {
      if (const auto* note = std::get_if<Note>(&event); !note || note->code != note_codes::run_unfinished) sink(event);
    });
    std::ranges::for_each(unsaved, sink);
  };
  return launchers;
}

Profile analyse_recording(LauncherFile& file, const std::filesystem::path& cache, bool may_measure_peaks) {
  const auto launchers = file.open_launchers();
  const auto analyse_with = [&](const peaks::Finder& find_peaks) {
    return analyse_job(launchers, {}, std::nullopt, std::nullopt, find_peaks);
  };
  if (may_measure_peaks) return peaks::analyse_with_peaks(cache, analyse_with, file.sink());
  return analyse_with([&](const std::set<int>& thread_counts) {
    auto events = peaks::cached(cache, thread_counts);
    std::ranges::for_each(events, file.sink());
    return events;
  });
}

}  // namespace layerprof
