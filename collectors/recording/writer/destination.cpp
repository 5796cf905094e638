#include "collectors/recording/writer/destination.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "collectors/recording/format/format.h"
#include "collectors/recording/writer/buffer_requests.h"
#include "collectors/recording/writer/shared_buffers.h"
#include "collectors/recording/writer/step_history.h"

namespace layerprof::recording {
namespace {

constexpr const char* terms_variable = "LAYERPROF_SCHEDULE";
constexpr const char* secret_variable = "LAYERPROF_BUFFERS";
constexpr const char* seccomp_variable = "LAYERPROF_SECCOMP";

// No destination is ever freed, because threads may still record while the process exits.
std::atomic<const Destination*> current_destination;

// Returns null if the variable is not in the list.
const char* value_in(const char* const* variables, std::string_view name) {
  for (; variables && *variables; ++variables) {
    const std::string_view entry = *variables;
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('=')) return *variables + name.size() + 1;
  }
  return nullptr;
}

// Some sandboxes add a seccomp filter that kills a process for making a socket. A process therefore contacts the server
// only if it has no more filters than the launcher.
bool may_use_sockets(const char* launcher_level) {
  const int saved_errno = errno;
  const bool has_same_filters = seccomp_level() <= (launcher_level ? std::strtol(launcher_level, nullptr, 10) : 0);
  errno = saved_errno;
  return has_same_filters;
}

Schedule::Terms terms_in(const char* text) {
  Schedule::Terms terms;
  int detail = 0;
  // NOLINTNEXTLINE(cert-err34-c): the launcher wrote these numbers, and iostreams would double the library's size.
  if (!text || std::sscanf(text, "%" SCNd64 " %" SCNd64 " %" SCNd64 " %" SCNu64 " %" SCNd64 " %d", &terms.from_ns,
                           &terms.until_ns, &terms.budget_bytes, &terms.step_key, &terms.warmup, &detail) != 6)
    return {};
  terms.detail = static_cast<DetailMode>(detail);
  return terms;
}

}  // namespace

// The level is the sum of the fields Seccomp and Seccomp_filters, because Linux before 5.9 has only the first.
std::int64_t seccomp_level(const char* status_file) {
  FILE* status = std::fopen(status_file, "re");
  if (!status) return 0;
  std::int64_t level = 0;
  for (std::array<char, 256> buffer{}; std::fgets(buffer.data(), buffer.size(), status);) {
    const std::string_view line = buffer.data();
    if (line.starts_with("Seccomp")) level += std::strtol(line.data() + (line.find(':') + 1), nullptr, 10);
  }
  std::fclose(status);
  return level;
}

std::optional<Destination> Destination::from_variables(const char* const* variables) {
  const char* folder = value_in(variables, folder_variable);
  const char* run_text = value_in(variables, run_variable);
  if (!folder || !run_text) return std::nullopt;
  const std::uint64_t run = std::strtoull(run_text, nullptr, 10);
  const char* secret = value_in(variables, secret_variable);
  const bool asks_server = secret && *secret != '\0' && may_use_sockets(value_in(variables, seccomp_variable));
  return Destination{folder, run, terms_in(value_in(variables, terms_variable)),
                     asks_server ? request_buffers(run, secret) : nullptr};
}

std::optional<Destination> Destination::from_environment() {
  static const auto& destination = *new std::optional(from_variables(environ));
  return destination;
}

std::map<std::string, std::string> Destination::variables(const std::string& secret) const {
  using std::to_string;
  return {{folder_variable, folder},
          {run_variable, to_string(run)},
          {secret_variable, secret},
          {seccomp_variable, to_string(seccomp_level())},
          {terms_variable, to_string(terms.from_ns) + ' ' + to_string(terms.until_ns) + ' ' +
                               to_string(terms.budget_bytes) + ' ' + to_string(terms.step_key) + ' ' +
                               to_string(terms.warmup) + ' ' + to_string(static_cast<int>(terms.detail))}};
}

void Destination::make_current() const {
  const Destination* before = current_destination;
  if ((before && before->run == run) || !current_destination.compare_exchange_strong(before, new Destination(*this)))
    return;
  StepHistory::start();
  Schedule::attach(*this);
  if (before && before->buffers) before->buffers->unmap_free_chunks();
}

const Destination* Destination::current() { return current_destination.load(std::memory_order_acquire); }

}  // namespace layerprof::recording
