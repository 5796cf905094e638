#include <fcntl.h>
#include <fmt/format.h>

#include <fstream>

#include "aggregators/cost/user_formulas.h"
#include "collectors/perf/refusals.h"
#include "collectors/posix/clock.h"
#include "collectors/posix/processes.h"
#include "layerprof/base/error.h"
#include "layerprof/events/note_codes.h"
#include "src/base/progress.h"
#include "src/commands/commands.h"
#include "src/launcher/attached_run.h"
#include "src/launcher/remote_python.h"
#include "src/output/reports.h"

namespace layerprof {
namespace {

using recording::now_ns;

void check_process(pid_t process) {
  if (!is_alive(process)) throw Error(fmt::format("there is no running process {}", process));
  if (const std::string group = status_field(process, "Tgid"); group != std::to_string(process))
    throw Error(fmt::format("{} is a thread of process {}; give the process", process, group));
  std::ifstream environment(process_folder(process) / "environ");
  if (!environment) {
    throw Error(fmt::format(
        "process {} belongs to another user or is not dumpable, so profiling it needs CAP_SYS_PTRACE; run this as root",
        process));
  }
  if (status_field(process, "Name") == "layerprof")
    throw Error(
        fmt::format("process {} is layerprof itself; use `layerprof capture` with the folder of its job", process));
  const std::string prefix = fmt::format("{}=", recording::folder_variable);
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (!entry.starts_with(prefix)) continue;
    throw Error(fmt::format("process {} was started by `layerprof run`; use `layerprof capture {}`", process,
                            std::filesystem::path(entry.substr(prefix.size())).parent_path().string()));
  }
}

// Follows the Python shim in the process, or knows why there is none.
class Layers {
 public:
  Layers(const AttachRequest& request, const InterruptibleWait& wait) : process_(request.process), wait_(wait) {
    try {
      channel_.emplace(connect_to_python(request.process, request.python, wait));
    } catch (const Error& error) {
      failure_ = error.what();
    }
  }

  // Sends a message to the shim, and waits for its answer.
  template <typename Message>
  void tell(const Message& message, std::string_view answer) {
    constexpr std::int64_t max_answer_ns = 300'000'000'000;  // The shim may have to compile the probe.
    if (!channel_) return;
    channel_->send(message);
    wait_.until(now_ns() + max_answer_ns, [&] { return channel_->is_readable() || !is_alive(process_); });
    const std::string received = channel_->is_readable() ? channel_->receive() : "";
    if (received == answer) return;
    if (answer != "stopped") failure_ = received.empty() ? "The process stopped answering." : received;
    channel_.reset();
  }

  // The text is empty unless the process has no layers.
  const std::string& failure() const { return failure_; }

 private:
  pid_t process_;
  const InterruptibleWait& wait_;
  std::optional<PythonChannel> channel_;
  std::string failure_;
};

}  // namespace

void attach(const AttachRequest& request) {
  cost::parse_formulas(request.run.options.formulas);
  check_process(request.process);
  AttachedRun attached(request);
  {
    const InterruptibleWait wait;
    std::optional<Progress> progress(std::in_place, "attaching");
    Layers layers(request, wait);
    auto variables = attached.variables();
    // A process of another user keeps the compiled probe in that user's own cache.
    if (!status_field(request.process, "Uid").starts_with(fmt::format("{}\t", getuid())))
      variables.erase("LAYERPROF_CACHE");
    layers.tell(variables, "ready");
    if (const auto refusal = perf::why_process_is_refused(request.process); refusal && !layers.failure().empty())
      throw Error(fmt::format("cannot profile process {}: {} {}", request.process, *refusal, layers.failure()));
    attached.begin();
    layers.tell(std::string_view("start"), "started");
    progress.emplace("recording; Ctrl-C ends the window early");
    wait.until(now_ns() + request.run.detail.window_ns(), [&] { return !is_alive(request.process); });
    layers.tell(std::string_view("stop"), "stopped");
    if (!layers.failure().empty()) {
      attached.store(Note{note_codes::attached_without_layers,
                          fmt::format("The report has no layers. {} If the program uses a framework that layerprof "
                                      "supports, start it with `layerprof run "
                                      "--paused`, and use `layerprof capture`.",
                                      layers.failure())});
    }
    attached.end();
  }
  write_reports(attached.analyse(false), attached.folder(), request.run.folder);
}

}  // namespace layerprof
