// Tries the real thing on a tiny model, since only that shows what a user's run will get.
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "child.h"
#include "commands.h"
#include "exporters/tables.h"
#include "installation.h"
#include "layerprof/text.h"
#include "peaks/store.h"
#include "peaks/topology.h"
#include "recorded_run.h"

namespace layerprof {
namespace {

namespace fs = std::filesystem;

constexpr const char* trial_program = R"(
import importlib.util
if importlib.util.find_spec("torch"):
    import torch
    torch.nn.Linear(8, 8)(torch.ones(1, 8))
)";

class ScratchFolder {
 public:
  ScratchFolder() : path_((fs::temp_directory_path() / "layerprof-XXXXXX").string()) {
    if (!mkdtemp(path_.data())) throw Error(fmt::format("{}: {}; set TMPDIR", path_, std::strerror(errno)));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

void say(bool works, std::string_view subject, const std::string& text) {
  std::cout << fmt::format("{:<4}{:<11}{}\n", works ? "ok" : "no", subject, printable(text));
}

std::string note_of(const Profile& profile, std::initializer_list<std::string_view> codes) {
  for (const auto code : codes) {
    for (const auto& note : profile.notes) {
      if (note.code == code) return note.message;
    }
  }
  return "The trial recorded none.";
}

void report_trial(const Profile& profile, const std::string& python) {
  const auto version = profile.facts.find("python");
  if (version == profile.facts.end()) {
    say(false, "Python", note_of(profile, {"no_model"}));
    return;
  }
  say(true, "Python", fmt::format("{} ({})", version->second, python));
  const auto torch = profile.facts.find("torch");
  if (torch == profile.facts.end()) {
    say(false, "PyTorch", "It cannot be imported. Install it, or give --python the interpreter that has it.");
    return;
  }
  say(true, "PyTorch", torch->second);
  const bool layers = !profile.models.empty() && profile.models.front().name == "Linear";
  say(layers, "Layers",
      layers ? "times, names and shapes" : note_of(profile, {"collector_failed", "recording_stopped"}));
  const bool operators = profile.op_time_ns.has_value();
  say(operators, "Operators",
      operators ? "flops, modelled bytes and allocations" : note_of(profile, {"no_operators", "collector_failed"}));
}

void report_peaks(const Event& event) {
  if (const auto* note = std::get_if<Note>(&event)) say(false, "Roofline", note->message);
  const auto* peaks = std::get_if<Peaks>(&event);
  if (!peaks) return;
  const Table table = peaks_table(*peaks);
  say(!peaks->compute.empty(), "Roofline",
      peaks->compute.empty() ? "There is no flop benchmark for this architecture. Give --peak-flops." : table.title);
  for (const auto& row : table.rows) {
    std::cout << fmt::format("{:15}{:<9}{:>13}  {}\n", "", row[0].text, row[1].text, row[2].text);
  }
}

}  // namespace

void doctor(const DoctorRequest& request) {
  const ScratchFolder scratch;
  const auto cache = cache_folder(scratch.path());
  if (request.remeasure) peaks::forget(cache);
  int threads = peaks::read_topology().usable_cpus;
  try {
    const Profile profile = RecordedRun(scratch.path(), {request.python, "-c", trial_program}, {}).analyse();
    report_trial(profile, request.python);
    if (!profile.models.empty()) threads = profile.models.front().threads.value_or(threads);
  } catch (const LaunchError& error) {
    say(false, "Python", fmt::format("{}. Give --python the interpreter that runs your model.", error.what()));
  }
  const bool cached = cache != scratch.path();
  say(cached, "Cache", cached ? cache.string() : "It cannot be written. Set LAYERPROF_CACHE to a folder that can.");
  for (const auto& event : peaks::obtain(cache, {threads})) report_peaks(event);
  say(false, "GPU", "layerprof does not trace GPU work; a model on a GPU gets host times, flops and bytes.");
}

}  // namespace layerprof
