#include "store.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "collectors/recording/event_json.h"
#include "kernels.h"
#include "layerprof/text.h"
#include "measure.h"
#include "src/pipe.h"
#include "src/progress.h"

namespace layerprof::peaks {
namespace {

namespace fs = std::filesystem;

// Raise it when a change to the benchmarks changes what they read.
constexpr int method_version = 1;
constexpr std::string_view file_prefix = "peaks-";
constexpr std::chrono::milliseconds budget_for_one{1500};
constexpr std::chrono::milliseconds budget_for_all{2400};

// A home folder may be shared by unlike machines, and virtual ones share a name across generations.
std::string key_of(const Topology& topology) {
  std::string key = fmt::format("{} {} {}", method_version, topology.processor, topology.usable_cpus);
  for (const auto& level : topology.caches) key += fmt::format(" {}x{}", level.bytes, level.copies);
  for (const auto& kernel : flop_kernels()) key += kernel.supported ? '+' : '-';
  return fmt::format("{:016x}", std::hash<std::string>()(key));
}

fs::path file_for(const fs::path& cache, const Topology& topology, int threads) {
  return cache / fmt::format("{}{}-{}.json", file_prefix, key_of(topology), threads);
}

std::optional<Peaks> parse(std::string_view line) {
  try {
    const auto event = recording::event_from_json(line);
    if (event && std::holds_alternative<Peaks>(*event)) return std::get<Peaks>(*event);
  } catch (const Error&) {
    return std::nullopt;
  }
  return std::nullopt;
}

std::optional<Peaks> load(const fs::path& file) {
  std::string line;
  std::ifstream in(file);
  std::getline(in, line);
  return parse(line);
}

std::string measure_in_child(const Topology& topology, int threads, std::chrono::milliseconds budget) {
  Pipe pipe;
  const pid_t child = fork();
  if (child == 0) {
    try {
      pipe.write(recording::event_to_json(measure(topology, threads, budget)));
    } catch (const std::exception&) {
      _exit(1);
    }
    _exit(0);
  }
  std::string line = pipe.read_to_end();
  if (child > 0) waitpid(child, nullptr, 0);
  return line;
}

}  // namespace

std::string machine() { return key_of(read_topology()); }

std::vector<Event> cached(const fs::path& cache, const std::set<int>& thread_counts) {
  const Topology topology = read_topology();
  std::vector<Event> events;
  for (const int threads : thread_counts) {
    if (auto peaks = load(file_for(cache, topology, threads))) events.emplace_back(std::move(*peaks));
  }
  return events;
}

std::vector<Event> obtain(const fs::path& cache, const std::set<int>& thread_counts) {
  const Topology topology = read_topology();
  std::vector<Event> events = cached(cache, thread_counts);
  std::set<int> missing = thread_counts;
  for (const auto& event : events) missing.erase(std::get<Peaks>(event).threads);
  for (const int threads : missing) {
    const Progress progress(
        fmt::format("measuring this machine's peaks on {} (first use only)", counted(threads, "thread")));
    const auto budget = std::min(budget_for_one, budget_for_all / static_cast<int>(missing.size()));
    const std::string line = measure_in_child(topology, threads, budget);
    if (auto measured = parse(line)) {
      events.emplace_back(std::move(*measured));
      std::ofstream(file_for(cache, topology, threads))
          << line << '\n';  // a torn file fails to parse, and is made again
    } else {
      events.emplace_back(Note{"no_peaks", "The machine's peaks could not be measured; it may be short of memory."});
    }
  }
  return events;
}

void forget(const fs::path& cache) {
  for (const auto& entry : fs::directory_iterator(cache)) {
    if (entry.path().filename().string().starts_with(file_prefix) && load(entry.path())) fs::remove(entry.path());
  }
}

}  // namespace layerprof::peaks
