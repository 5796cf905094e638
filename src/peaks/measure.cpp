#include "measure.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <cstring>
#include <functional>
#include <map>
#include <new>
#include <thread>

#include "kernels.h"

namespace layerprof::peaks {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds trial_length{3};
constexpr std::size_t dram_chunk_bytes = std::size_t{1} << 20U;

class Mapping {
 public:
  Mapping(std::size_t bytes, int advice)
      : bytes_(bytes), data_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (data_ == MAP_FAILED) throw std::bad_alloc();
    madvise(data_, bytes, advice);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(data_, bytes_); }

  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  std::size_t bytes_;
  void* data_;
};

// One thread's memory: a part for the cache trials, then one that is walked in a ring and never stays in a cache.
struct Workspace {
  std::byte* cached;
  std::byte* ring;
  std::size_t ring_bytes;
  std::size_t position = 0;

  std::byte* next_chunk() {
    position = (position + dram_chunk_bytes) % ring_bytes;
    return ring + position;
  }
};

struct Benchmark {
  // Does some tens of microseconds of work, and returns how much.
  std::function<double(Workspace&)> burst;
  std::function<void(double rate)> keep;
};

std::size_t round_down(double bytes, std::size_t unit) {
  return std::max<std::size_t>(static_cast<std::size_t>(bytes) / unit, 1) * unit;
}

// Runs the benchmarks in turn on all threads at once, until `deadline` but at least twice each.
void run_trials(const std::vector<Benchmark>& benchmarks, int threads, std::size_t cached_bytes, std::size_t ring_bytes,
                Clock::time_point deadline) {
  struct alignas(128) Result {
    Clock::time_point start;
    Clock::time_point end;
    double work = 0;
  };
  std::vector<Result> results(threads);
  std::size_t trial = 0;
  bool done = false;
  std::barrier ready(threads);
  std::barrier finished(threads, [&]() noexcept {
    Result all = results.front();
    for (auto other = results.begin() + 1; other != results.end(); ++other) {
      all = {std::min(all.start, other->start), std::max(all.end, other->end), all.work + other->work};
    }
    benchmarks[trial++ % benchmarks.size()].keep(all.work / Seconds(all.end - all.start).count());
    done = trial >= 2 * benchmarks.size() && Clock::now() >= deadline;
  });

  const Mapping memory(threads * (cached_bytes + ring_bytes), MADV_HUGEPAGE);
  std::vector<std::jthread> team;
  team.reserve(threads);
  for (int member = 0; member < threads; ++member) {
    team.emplace_back([&, member] {
      std::byte* own = memory.data() + member * (cached_bytes + ring_bytes);
      std::memset(own, 1, cached_bytes + ring_bytes);  // here, so that the pages are near this thread
      Workspace workspace{own, own + cached_bytes, ring_bytes};
      while (!done) {
        const auto& burst = benchmarks[trial % benchmarks.size()].burst;
        burst(workspace);
        ready.arrive_and_wait();
        Result result{.start = Clock::now()};
        do {
          result.work += burst(workspace);
          result.end = Clock::now();
        } while (result.end - result.start < trial_length);
        results[member] = result;
        finished.arrive_and_wait();
      }
    });
  }
}

void add_flop_benchmarks(std::map<DType, ComputePeak>& best, std::vector<Benchmark>& benchmarks) {
  constexpr std::uint64_t iterations = 4096;
  for (const auto& kernel : flop_kernels()) {
    if (!kernel.supported) continue;
    benchmarks.push_back({[=](Workspace& /*unused*/) {
                            kernel.run(iterations);
                            return kernel.flops_per_iteration * iterations;
                          },
                          [=, &peak = best[kernel.dtype]](double rate) {
                            if (rate > peak.flops_per_s) peak = {kernel.dtype, rate, kernel.instructions};
                          }});
  }
}

// With no `set_bytes`, of DRAM.
void add_memory_benchmarks(MemoryLevel& level, std::size_t set_bytes, std::vector<Benchmark>& benchmarks) {
  const std::size_t bytes = set_bytes == 0 ? dram_chunk_bytes : set_bytes;
  const std::size_t passes = set_bytes == 0 ? 1 : std::max<std::size_t>(4 * dram_chunk_bytes / bytes, 1);
  for (const auto& kernel : memory_kernels()) {
    benchmarks.push_back({[=](Workspace& workspace) {
                            std::byte* data = set_bytes == 0 ? workspace.next_chunk() : workspace.cached;
                            for (std::size_t pass = 0; pass < passes; ++pass) kernel.run(data, bytes);
                            return kernel.traffic_per_byte * static_cast<double>(passes * bytes);
                          },
                          [=, &level](double rate) {
                            level.bytes_per_s = std::max(level.bytes_per_s, rate);
                            if (!kernel.writes) level.read_bytes_per_s = std::max(level.read_bytes_per_s, rate);
                          }});
  }
}

// The median of a few trials: this is a typical cost, not a peak.
double measure_page_fault_ns() {
  constexpr std::size_t pages = 512;
  const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::array<double, 9> trials_ns{};
  for (auto& trial_ns : trials_ns) {
    const auto start = Clock::now();
    {
      const Mapping memory(pages * page_bytes, MADV_NOHUGEPAGE);
      for (std::size_t page = 0; page < pages; ++page) {
        static_cast<volatile std::byte*>(memory.data())[page * page_bytes] = std::byte{1};
      }
    }
    trial_ns = 1e9 * Seconds(Clock::now() - start).count() / pages;
  }
  std::sort(trials_ns.begin(), trials_ns.end());
  return trials_ns[trials_ns.size() / 2];
}

}  // namespace

Peaks measure(const Topology& topology, int threads, std::chrono::milliseconds budget) {
  const auto deadline = Clock::now() + budget;
  const int team = std::min(threads, topology.usable_cpus);
  Peaks peaks{.processor = topology.processor, .threads = threads, .page_fault_ns = measure_page_fault_ns()};
  std::map<DType, ComputePeak> compute;
  std::vector<Benchmark> benchmarks;
  add_flop_benchmarks(compute, benchmarks);

  peaks.memory.reserve(topology.caches.size() + 1);  // the benchmarks point into it
  double nearer_bytes = 0;
  std::size_t cached_bytes = 0;
  for (const auto& cache : topology.caches) {
    const double capacity = cache.bytes * std::min(cache.copies, team);
    if (capacity <= nearer_bytes) continue;
    // Well past the nearer level and well inside this one, which a virtual machine shares with strangers.
    const double set = nearer_bytes == 0 ? capacity / 2 : std::min(4 * nearer_bytes, (nearer_bytes + capacity) / 2);
    const auto set_bytes = round_down(set / team, memory_block_bytes);
    peaks.memory.push_back({"L" + std::to_string(cache.level), capacity});
    add_memory_benchmarks(peaks.memory.back(), set_bytes, benchmarks);
    nearer_bytes = capacity;
    cached_bytes = std::max(cached_bytes, set_bytes);
  }
  peaks.memory.push_back({"DRAM"});
  add_memory_benchmarks(peaks.memory.back(), 0, benchmarks);
  const double ring_bytes = std::clamp(6 * nearer_bytes, 0x1p27, 0x1p30 * std::max(team / 8, 1));
  run_trials(benchmarks, team, cached_bytes, round_down(ring_bytes / team, dram_chunk_bytes), deadline);

  // Where the narrow floats have no faster instructions, libraries widen them.
  if (const auto wide = compute.find(DType::float32); wide != compute.end()) {
    for (const auto dtype : {DType::bfloat16, DType::float16}) {
      if (compute[dtype].flops_per_s >= wide->second.flops_per_s) continue;
      compute[dtype] = {dtype, wide->second.flops_per_s, wide->second.instructions + ", as float32"};
    }
  }
  for (const auto& [dtype, peak] : compute) peaks.compute.push_back(peak);
  return peaks;
}

}  // namespace layerprof::peaks
