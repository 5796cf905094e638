// Groups the steps of a RunScan into models, and decides which figures each step counts towards. Everything here comes
// from the steps' summaries. A later pass over the events sums the layers by following this plan.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "aggregators/scan/run_scan.h"
#include "layerprof/profile/profile.h"

namespace layerprof {

// These factors turn the work of an engine's fully recorded step into the mean work of the steps that it describes.
struct WorkScale {
  double per_token = 1;
  double per_request = 1;
};

// A StepRole says how one step contributes to its model's figures. A step can give times, work (flops, bytes and
// operators), both or neither.
struct StepRole {
  std::size_t model = 0;                    // an index into Plan::models
  std::optional<std::size_t> steady_index;  // the step's position in the even sample that gives the layers' spreads
  bool is_warm_up = false;
  bool is_timing_only = false;
  bool in_mean = false;  // This is a steady step whose layer times count towards the means.
  // The step's times are multiplied by this weight before they are averaged, because the step also stands for steps
  // that were recorded without layers (step_weights.h).
  double time_weight = 1;
  double count_weight = 1;  // the corresponding weight for counts, which differs from 1 only for an engine's step
  double batch_weight = 0;  // The step's Batch stands for this many steady steps, even if the step has no layers.
  double block_weight = 1;  // the corresponding weight for Layer::blocks_ns
  std::size_t block_position = 0;       // the position in the even sample that decides the step's block
  double slow_weight = 0;               // A slow step stands for this many slow steps.
  std::optional<std::size_t> slow_row;  // the step's index in SlowSteps::slowest
  double weight = 0;                    // This many of the steps in the mean take their work from this step.
  WorkScale work_scale;
  std::size_t variant = 0;           // an index into RunScan::variants
  std::uint64_t arguments = 0;       // a copy of Detail::arguments
  bool work_source_differs = false;  // The step takes its work from a step that had other arguments.
  bool gap_in_mean = false;          // The gap after the step counts towards Model::between.
  bool has_valid_counts = false;     // The GPU's counts in this step are valid for a steady step.
  bool has_more_pieces = false;      // Another piece of the same step follows.
};

// UnattributedStalls holds the excess time of slow steps that have no layers and resemble no step that has.
struct UnattributedStalls {
  double duration_ns = 0;  // the mean over all steady steps
  double max_ns = 0;
  std::vector<double> blocks_ns;
  std::map<std::size_t, double> excess_ns;  // the excess of each recorded step, by its index in RunScan::steps
  double steady_steps = 0;
};

struct PlannedModel {
  Model model;                     // It has all figures that come from the times of whole steps, but no layers yet.
  bool among_many_shapes = false;  // The root has so many input shapes that the rarer shapes are pooled.
  std::optional<int> device;       // the GPU that the model ran on
  std::int64_t pid = 0;            // the process that used that GPU
  // If every step after the warm-up has a reason for exclusion, the figures come from the steps with this mildest one.
  ExclusionReason exclusion = ExclusionReason::none;
  double steps_without_operators = 0;  // the number of layers-only and timing-only steps
  std::int64_t first_begin_ns = 0;
  std::int64_t last_end_ns = 0;
  std::size_t evenly_sampled_steps = 1;  // the number of steps that have a StepRole::steady_index
  UnattributedStalls stalls;
};

struct Plan {
  std::vector<PlannedModel> models;
  std::vector<std::size_t> report_order;  // indices into `models`, with the largest total time first
  std::vector<StepRole> roles;            // one for each of RunScan::steps
  bool program_is_one_step = false;       // There are no steps, and the only model is that of program_step.h.
};

Plan plan_models(const RunScan& scan);

}  // namespace layerprof
