// Measures the machine's peaks with micro-benchmarks.
#pragma once

#include <chrono>

#include "layerprof/peaks.h"
#include "topology.h"

namespace layerprof::peaks {

// Each peak is the best of many short trials, taken in turn, so that a disturbance lowers none for good. It starts no
// more threads than there are processors, and takes about `budget`.
Peaks measure(const Topology& topology, int threads, std::chrono::milliseconds budget);

}  // namespace layerprof::peaks
