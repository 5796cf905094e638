// The roofs of one machine at one thread count.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layerprof/value.h"

namespace layerprof {

struct ComputePeak {
  DType dtype = DType::float32;
  double flops_per_s = 0;
  std::string instructions;  // what reached it, such as "AVX2 FMA"
};

struct MemoryLevel {
  std::string name;
  std::optional<double> capacity_bytes;  // over all the threads; none for DRAM
  double read_bytes_per_s = 0;           // reading only
  double bytes_per_s = 0;                // the best mix of reads and writes, both counted
};

struct Peaks {
  std::string processor;
  int threads = 1;
  std::vector<ComputePeak> compute;
  std::vector<MemoryLevel> memory;      // nearest first, DRAM last
  std::optional<double> page_fault_ns;  // to map, touch and return one fresh page
};

}  // namespace layerprof
