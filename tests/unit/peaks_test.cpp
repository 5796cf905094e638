#include <array>
#include <map>

#include "catch.h"
#include "src/peaks/kernels.h"
#include "src/peaks/measure.h"

namespace layerprof::peaks {
namespace {

TEST_CASE("a memory kernel writes as much as it is credited with, and stays in its buffer") {
  constexpr std::size_t words = memory_block_bytes / 4;
  for (const auto& kernel : memory_kernels()) {
    alignas(memory_block_bytes) std::array<std::uint32_t, 3 * words> memory{};
    memory.fill(1);
    kernel.run(reinterpret_cast<std::byte*>(&memory[words]), memory_block_bytes);
    const auto written = std::count(memory.begin(), memory.end(), 2U);
    CHECK(1 + static_cast<double>(written) / words == kernel.traffic_per_byte);
    CHECK(std::count(&memory[words], &memory[2 * words], 2U) == written);
    CHECK(kernel.writes == (written > 0));
  }
}

TEST_CASE("peaks cover each type and each level, with caches added up over the threads") {
  const Topology topology{"test", 2, 2, {{1, 32 << 10, 2}, {2, 1 << 20, 1}}};
  const Peaks peaks = measure(topology, 4, {});
  CHECK(peaks.threads == 4);
  std::map<DType, double> flops;
  for (const auto& peak : peaks.compute) flops[peak.dtype] = peak.flops_per_s;
  CHECK(flops[DType::float64] > 0);
  CHECK(flops[DType::float32] > 0);
  CHECK(flops[DType::bfloat16] >= flops[DType::float32]);
  CHECK(flops[DType::float16] >= flops[DType::float32]);

  REQUIRE(peaks.memory.size() == 3);
  CHECK(peaks.memory[0].capacity_bytes == 64 << 10);
  CHECK(peaks.memory[1].capacity_bytes == 1 << 20);
  CHECK(peaks.memory[2].name == "DRAM");
  for (const auto& level : peaks.memory)
    CHECK((level.read_bytes_per_s > 0 && level.bytes_per_s >= level.read_bytes_per_s));
}

}  // namespace
}  // namespace layerprof::peaks
