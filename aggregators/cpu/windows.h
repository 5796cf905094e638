// Deals a program's CPU events out to its steps, by thread and time.
//
// From its first step to its last, a thread works for its own only. Any other works for a step of the nearest process
// that has steps, its own or an ancestor: for that of the thread that started it, else in equal parts for all that are
// open, unless it started a thread that runs steps.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "catalog.h"

namespace layerprof::cpu {

enum class Origin : std::uint8_t { caller, worker, child, shared };

// Spread evenly over its time, if it has any.
struct Charge {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  double value = 0;
  std::uint32_t column = 0;
  Origin origin = Origin::caller;
};

// A Charge of 1 at an instant, of which there may be millions.
struct Hit {
  std::uint32_t offset_ns = 0;  // from the start of the window
  std::uint32_t column = 0;
};

struct PlacedSample {
  std::int64_t time_ns = 0;
  double cpu_ns = 0;
  std::uint32_t frame = 0;
  Origin origin = Origin::caller;
};

// The time of one step on one thread.
struct Window {
  CpuTask task;
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;
  bool takes_charges = true;
  std::vector<Charge> charges;
  std::vector<Hit> hits;
  std::vector<PlacedSample> samples;
  bool is_counted = false;  // nothing of it was lost, and its thread was seen to run
};

// Fills the windows in one pass over the source, and gives the time of the samples outside them, by frame.
std::map<std::size_t, double> fill_windows(const EventSource& source, const Catalog& catalog,
                                           std::vector<Window>& windows);

}  // namespace layerprof::cpu
