// This machine's peaks, from the cache or newly measured.
#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include "layerprof/event.h"

namespace layerprof::peaks {

// Gives Peaks for each thread count, or a Note where they could not be measured. Measuring takes under 3 seconds in
// all, in a child process, so that no fault in it can cost the report.
std::vector<Event> obtain(const std::filesystem::path& cache, const std::set<int>& thread_counts);

// Only those that are in the cache.
std::vector<Event> cached(const std::filesystem::path& cache, const std::set<int>& thread_counts);

// The same wherever the same peaks hold.
std::string machine();

void forget(const std::filesystem::path& cache);

}  // namespace layerprof::peaks
