#include "src/launcher/collector_processes.h"

#include "collectors/recording/offline/reader.h"
#include "collectors/recording/writer/schedule.h"
#include "layerprof/events/note_codes.h"
#include "src/launcher/sampling_server.h"

namespace layerprof {

CollectorProcesses::CollectorProcesses(const recording::Destination& destination)
    : destination_(destination), server_(recording::BufferServer::create(destination)) {
  if (server_) {
    destination_.buffers = &server_->buffers();
    saver_.emplace([&](int run_ended) {
      server_->serve(run_ended);
      return true;
    });
    server_->close_sockets();
  }
  recording::Schedule::attach(destination_);
}

CollectorProcesses::~CollectorProcesses() { recording::Schedule::detach(); }

void CollectorProcesses::start_gpu_sampler() { gpu_sampler_ = start_sampling_server(destination_); }

void CollectorProcesses::start_cpu_watcher(const perf::CounterPlan& plan, const CpuRequest& request,
                                           perf::Target target) {
  cpu_watcher_.emplace(destination_, plan, request, target);
}

std::map<std::string, std::string> CollectorProcesses::variables() const {
  auto variables = destination_.variables(server_ ? server_->secret() : "");
  if (cpu_watcher_) variables.merge(cpu_watcher_->variables());
  return variables;
}

void CollectorProcesses::attach(pid_t program) {
  if (cpu_watcher_) cpu_watcher_->attach(program);
}

std::vector<Note> CollectorProcesses::finish() {
  recording::Schedule::detach();
  const bool watcher_failed = cpu_watcher_ && !cpu_watcher_->finish();
  const bool sampler_failed = gpu_sampler_ && !gpu_sampler_->finish();
  const bool saver_failed = saver_ && !saver_->finish();
  std::vector<Note> notes;
  if (server_ && server_->buffers().loss_errno != 0)
    notes.push_back(recording::loss_note(server_->buffers().loss_errno));
  if (saver_failed) {
    notes.push_back({note_codes::recording_stopped,
                     "The process that saves the recording crashed or hung, so later steps are missing."});
  }
  if (watcher_failed) notes.push_back(CpuWatcher::failure_note());
  if (sampler_failed) {
    notes.push_back({note_codes::gpu_sampler_failed,
                     "The process that samples the GPU's counters crashed or hung, so bytes may be modelled. "
                     "Run `layerprof doctor` to try the counters."});
  }
  return notes;
}

}  // namespace layerprof
