// Copies one window out of the recording of a running job, so that the copy is a whole recording of its own.
//
// Beside the window's events, the copy gets what the job recorded only once: its facts, notes, ranks, engines and GPUs,
// and the steps that captured CUDA graphs. It gets none of the job's CPU events, because the caller counts the window
// itself.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <utility>

#include "collectors/recording/writer/destination.h"
#include "layerprof/events/event.h"

namespace layerprof::recording {

// These are the steps that a run has skipped so far, by process and Skipped::kind.
using SkippedTotals = std::map<std::pair<std::int64_t, std::uint64_t>, Skipped>;
SkippedTotals skipped_totals_of(const std::filesystem::path& folder, std::uint64_t run);

struct JobWindow {
  std::filesystem::path folder;  // the job's recording
  std::uint64_t run = 0;
  std::int64_t from_ns = 0;
  std::int64_t until_ns = 0;
  std::optional<std::int64_t> only_process;
  SkippedTotals skipped_before;
  SkippedTotals skipped_after;
};

// Writes the files of the job's processes to `destination`. Throws Error if they cannot be written.
void copy_window(const JobWindow& window, const Destination& destination);

}  // namespace layerprof::recording
