#include "src/launcher/attached_run.h"

#include "collectors/cupti/interface.h"
#include "src/base/installation.h"

namespace layerprof {

AttachedRun::AttachedRun(const AttachRequest& request)
    : request_(request),
      counters_(plan_counters(request.run.cpu)),
      folder_(request.run.folder, {}),
      cache_(cache_folder(folder_.path() / "cache")),
      destination_{folder_.recording().string(), wall_clock_ns(), terms_for(request.run)},
      file_(destination_),
      collectors_(destination_) {
  if (request.run.cpu.stacks) folder_.check_stacks_file();
  if (counters_) collectors_.start_cpu_watcher(*counters_, request.run.cpu, perf::Target::running_process);
}

std::map<std::string, std::string> AttachedRun::variables() const {
  auto variables = collectors_.variables();
  variables["LAYERPROF_CACHE"] = cache_.string();
  if (request_.run.gpu.off) variables["LAYERPROF_NO_GPU"] = "1";
  return variables;
}

void AttachedRun::begin() {
  file_.store(request_.run.options);
  file_.store_machine();
  if (counters_) file_.store_counters(request_.run.cpu);
  file_.store(Fact{"attached", "yes"});
  collectors_.attach(request_.process);
  file_.store(Fact{"began", std::to_string(wall_clock_ns())});
}

void AttachedRun::end() {
  const auto ended_ns = wall_clock_ns();
  if (recording::Schedule::current().stride() > 1) file_.store(Fact{"thinned", "yes"});
  const auto losses = collectors_.finish();
  folder_.release_reserve();
  for (const auto& note : losses) file_.store(note);
  file_.add_onnx_nodes();
  file_.store(Fact{"ended", std::to_string(ended_ns)});
  folder_.remove_earlier_runs();  // A window cannot be recorded again, so the earlier one is kept until now.
}

Profile AttachedRun::analyse(bool may_measure_peaks) { return analyse_recording(file_, cache_, may_measure_peaks); }

}  // namespace layerprof
