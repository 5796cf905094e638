#include "src/launcher/sampling_server.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "collectors/cupti/sampling_protocol.h"
#include "collectors/gpu_sampler/sampler.h"
#include "collectors/posix/local_socket.h"
#include "layerprof/base/error.h"

namespace layerprof {
namespace {

// A request names libraries to load, so it is taken only from the user who could load them anyway.
bool is_same_user(int connection) { return peer_of(connection).uid == geteuid(); }

bool serve(const recording::Destination& destination, int listener, int program_ended) {
  std::array<pollfd, 2> readable{{{listener, POLLIN}, {program_ended, POLLIN}}};
  // A request that was made before the end is still served, since its sampler may have an error to report.
  while (poll(readable.data(), readable.size(), -1) > 0 && readable[0].revents != 0) {
    const int connection = accept(listener, nullptr, nullptr);
    if (connection < 0) break;
    if (is_same_user(connection) && fork() == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      close(listener);
      cupti::sample_window(destination, connection, program_ended);
      _exit(0);
    }
    close(connection);
  }
  close(listener);
  bool all_well = true;
  for (int status = 0; wait(&status) > 0;) all_well &= status == 0;
  return all_well;
}

}  // namespace

std::unique_ptr<HelperProcess> start_sampling_server(const recording::Destination& destination) {
  const sockaddr_un address = cupti::sampling_address(destination.run);
  const Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw Error(fmt::format("cannot start the GPU's sampler: {}; leave out --gpu-counters", std::strerror(errno)));
  }
  return std::make_unique<HelperProcess>(
      [&](int program_ended) { return serve(destination, listener.get(), program_ended); });
}

}  // namespace layerprof
