// layerprof.profile() starts this command, with the other end of a PythonChannel as its standard input.
#include <csignal>

#include "aggregators/cost/user_formulas.h"
#include "collectors/posix/processes.h"
#include "layerprof/base/error.h"
#include "src/base/installation.h"
#include "src/commands/commands.h"
#include "src/launcher/attached_run.h"
#include "src/launcher/job_capture.h"
#include "src/launcher/python_channel.h"
#include "src/output/reports.h"

namespace layerprof {
namespace {

// The package needs this variable to find the shim.
constexpr const char* shim_variable = "LAYERPROF_SHIM";

// A child that the process has forked may keep the channel open after the process has ended.
void expect(const PythonChannel& channel, std::string_view answer, pid_t process) {
  {
    const InterruptibleWait wait;
    wait.until(max_time_ns, [&] { return channel.is_readable(std::chrono::milliseconds(200)) || !is_alive(process); });
  }
  const std::string received = channel.is_readable() ? channel.receive() : "";
  if (received != answer) throw Error(received.empty() ? "the Python process has ended" : received);
}

// The process is being recorded already, so the block is a window of that job.
void capture_block(const AttachRequest& request, const PythonChannel& channel) {
  const std::filesystem::path recording = variable(recording::folder_variable);
  JobCapture job({request.run, recording.parent_path(), request.process});
  channel.send({{shim_variable, python_shim_folder().string()}});
  expect(channel, "ready", request.process);
  job.begin(max_time_ns);
  channel.send("start");
  expect(channel, "started", request.process);
  expect(channel, "stopped", request.process);
  job.end(InterruptibleWait());
  write_reports(job.analyse(true), job.folder(), request.run.folder);
}

}  // namespace

void profile_block(const AttachRequest& request) {
  cost::parse_formulas(request.run.options.formulas);
  const PythonChannel channel{Descriptor(dup(STDIN_FILENO))};
  if (request.is_in_job) return capture_block(request, channel);
  AttachedRun attached(request);
  auto variables = attached.variables();
  variables[shim_variable] = python_shim_folder().string();
  channel.send(variables);
  expect(channel, "ready", request.process);
  attached.begin();
  channel.send("start");
  expect(channel, "started", request.process);
  expect(channel, "stopped", request.process);
  attached.end();
  write_reports(attached.analyse(true), attached.folder(), request.run.folder);
}

}  // namespace layerprof
