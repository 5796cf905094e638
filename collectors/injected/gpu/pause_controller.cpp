#include "collectors/injected/gpu/pause_controller.h"

#include "collectors/posix/clock.h"
#include "collectors/recording/writer/schedule.h"

namespace layerprof::cupti {

using recording::now_ns;
using recording::Schedule;

namespace {

constexpr std::chrono::milliseconds short_period{4};
constexpr std::chrono::milliseconds long_period{50};
constexpr std::int64_t short_period_ns = std::chrono::nanoseconds(short_period).count();

// Describes the steps from one source that are open on a thread. Tracing does not pause during a *protected* step. At
// most one of the open steps is marked as protected, because it covers the steps inside it.
struct OpenSteps {
  int depth = 0;
  int protected_depth = 0;  // The depth of the protected step, or 0 if there is none.
  bool overrides_schedule = false;
  std::uint64_t protected_id = 0;  // Each protected step of the process has a different id.
};

OpenSteps& open_steps_from(StepSource source) {
  thread_local std::array<OpenSteps, 2> steps;
  return steps[source == StepSource::framework ? 0 : 1];
}

}  // namespace

// Finds or adds a key in a lock-free hash table. Returns null if the table is too crowded to add the key.
PauseController::ModelSteps* PauseController::find_model(std::uint64_t key) {
  constexpr std::size_t max_probes = 16;
  key = recording::mix_bits(key) | 1U;
  for (std::size_t probe = 0; probe < max_probes; ++probe) {
    ModelSteps& model = models_[(key / 2 + probe) % models_.size()];
    std::uint64_t known = model.key;
    if (!(known == 0 && model.key.compare_exchange_strong(known, key)) && known != key) continue;
    // The report of a requested window has no earlier steps, so the first steps of each epoch are traced too.
    if (const auto epoch = Schedule::epoch(); model.epoch.exchange(epoch) != epoch) model.traced_steps = 0;
    return &model;
  }
  return nullptr;
}

void PauseController::begin_step(StepSource source, std::uint64_t key, std::uint64_t size_class) {
  // A step that lasts longer may be a whole loop, and tracing all of it could exhaust the size budget.
  constexpr std::int64_t max_frozen_ns = 2'000'000'000;
  const bool is_outermost = ++open_steps_from(source).depth == 1;
  bool is_alone = false;
  if (source == StepSource::framework && is_outermost) {
    is_alone = ++framework_steps_ == 1;
    frozen_until_ns_ = is_alone ? now_ns() + max_frozen_ns : 0;
  }
  if (!protect_if_early(source, key) && is_alone && !resume_if_size_is_new(key, size_class)) switch_before_step();
}

// An engine has dozens of sizes, so a new size only interrupts a replay pause, which goes on with the next step.
bool PauseController::resume_if_size_is_new(std::uint64_t key, std::uint64_t size_class) {
  constexpr std::int64_t traced_steps_per_size = 3;
  ModelSteps* size = size_class == 0 ? nullptr : find_model(recording::mix_bits(key) + size_class);
  if (!size || size->traced_steps >= traced_steps_per_size || !Schedule::current().takes(now_ns())) return false;
  ++size->traced_steps;
  const std::scoped_lock guard(state_lock_);
  records_launches_ = true;
  resume();
  return true;
}

// Makes sure that the step is traced if it is among the first steps of its model, and returns whether it is.
bool PauseController::protect_if_early(StepSource source, std::uint64_t key) {
  // The warm-up and this many further steps of each model are protected. That is how a rare prefill is traced among
  // thousands of replayed decode steps.
  constexpr std::int64_t min_steady_steps = 16;
  // A framework's recorder records this many steps of each model even between the Schedule's bursts.
  constexpr std::int64_t always_recorded_steps = 2;
  OpenSteps& open = open_steps_from(source);
  const Schedule& schedule = Schedule::current();
  ModelSteps* model = find_model(key);
  if (!model || model->traced_steps - min_steady_steps >= schedule.terms().warmup) return false;
  const auto time_ns = now_ns();
  const bool overrides_schedule = source == StepSource::framework && model->traced_steps < always_recorded_steps &&
                                  schedule.in_window(time_ns) && schedule.stride() != Schedule::never;
  if (!overrides_schedule && !schedule.takes(time_ns)) return false;
  ++model->traced_steps;

  const std::scoped_lock guard(state_lock_);
  if (open.protected_depth == 0) {
    open = {open.depth, open.depth, overrides_schedule, ++last_protected_id_};
    ++protected_steps_;
    steps_overriding_schedule_ += overrides_schedule ? 1 : 0;
  }
  replay_pause_until_ns_ = 0;
  records_launches_ = true;
  resume();
  return true;
}

// This runs on the program's thread, which must not wait for CUPTI. So the step keeps the state that it finds if the
// timer holds the lock, or has not yet turned CUPTI's records on.
void PauseController::switch_before_step() {
  const std::unique_lock guard(state_lock_, std::try_to_lock);
  if (!guard) return;
  const auto time_ns = now_ns();
  records_launches_ = is_recording(time_ns);
  if (is_in_replay_pause(time_ns, true) || !records_launches_) {
    pause();
  } else if (activity_.is_on() && Schedule::current().takes(time_ns)) {
    resume();
  }
}

void PauseController::skip_step() {
  const std::unique_lock guard(state_lock_, std::try_to_lock);
  if (!guard || frozen_until_ns_ == 0) return;
  records_launches_ = false;
  pause();
}

void PauseController::end_step(StepSource source) {
  OpenSteps& open = open_steps_from(source);
  // A step may have begun before CUDA started.
  if (open.depth == 0) return;
  if (open.depth-- == open.protected_depth) end_protection(source);
  if (source != StepSource::framework || open.depth > 0) return;
  frozen_until_ns_ = 0;
  --framework_steps_;
}

void PauseController::end_protection(StepSource source) {
  OpenSteps& open = open_steps_from(source);
  open.protected_depth = 0;
  --protected_steps_;
  steps_overriding_schedule_ -= open.overrides_schedule ? 1 : 0;
}

void PauseController::count_replay(bool is_traced) {
  const auto time_ns = now_ns();
  last_replay_ns_ = time_ns;
  if (is_traced && replays_++ == 0) first_replay_ns_ = time_ns;
}

void PauseController::count_outer_replay(std::uintptr_t graph, std::uint64_t correlation, bool is_traced) {
  constexpr std::size_t max_graphs = 4096;
  if (!Schedule::current().in_window(now_ns())) return;
  const std::scoped_lock guard(graphs_lock_);
  if (graphs_.size() == max_graphs && !graphs_.contains(graph)) return;
  Replays& replays = graphs_[graph];
  if (is_traced) replays.correlation = correlation;
  if (!is_traced) ++replays.skipped;
  if (replays.correlation == 0) has_new_graph_ = true;
  // A range that replays the same graph twice is a loop, not a step, so it loses its protection. With --step, the user
  // has said which range is the step.
  const OpenSteps& ranges = open_steps_from(StepSource::range);
  if (ranges.protected_depth == 0 || Schedule::current().terms().step_key != 0) return;
  if (std::exchange(replays.protected_range, ranges.protected_id) == ranges.protected_id)
    end_protection(StepSource::range);
}

// Returns whether the Schedule records now, or will soon. Tracing resumes two ticks before one of its bursts begins, so
// that it is on for the burst's first step.
bool PauseController::is_recording(std::int64_t time_ns) const {
  const Schedule& schedule = Schedule::current();
  return schedule.records_everything() || steps_overriding_schedule_ > 0 ||
         !schedule.bursts(time_ns, time_ns + 2 * short_period_ns).empty();
}

// If a replay pause is due and `may_begin` is true, this begins it.
bool PauseController::is_in_replay_pause(std::int64_t time_ns, bool may_begin) {
  // A burst traces at least 128 replays and lasts at least 0.1 s. Tracing then pauses for 15 times as long, which cuts
  // the mean slowdown of a replay from about a third to about 2%.
  constexpr std::int64_t burst_replays = 128;
  constexpr std::int64_t min_burst_ns = 100'000'000;
  constexpr std::int64_t pause_factor = 15;
  if (Schedule::current().detail() == recording::DetailMode::full) return false;
  const auto burst_ns = time_ns - first_replay_ns_;
  // A replay pause ends early in two cases. If the replays have stopped, tracing costs little. If a graph has never
  // been traced, its skipped replays could not be attributed to any launch.
  const bool have_replays_stopped = time_ns - last_replay_ns_ > std::max(min_burst_ns, 4 * replay_period_ns_);
  if (has_new_graph_.exchange(false) || have_replays_stopped) {
    replay_pause_until_ns_ = 0;
    if (have_replays_stopped) replays_ = 0;
  } else if (may_begin && protected_steps_ == 0 && time_ns >= replay_pause_until_ns_ && replays_ >= burst_replays &&
             burst_ns >= min_burst_ns) {
    replay_pause_until_ns_ = time_ns + pause_factor * burst_ns;
    replay_period_ns_ = burst_ns / replays_;
  }
  if (time_ns < replay_pause_until_ns_) replays_ = 0;
  return time_ns < replay_pause_until_ns_;
}

std::chrono::milliseconds PauseController::tick() {
  const std::scoped_lock guard(state_lock_);
  const auto time_ns = now_ns();
  const bool may_switch = time_ns >= frozen_until_ns_;
  const bool is_recorded = is_recording(time_ns);
  const bool is_wanted = !is_in_replay_pause(time_ns, may_switch) && is_recorded;
  if (may_switch) records_launches_ = is_recorded;
  if (may_switch && is_wanted) resume();
  if (may_switch && !is_wanted) pause();
  if (!may_trace_ && captures_ == 0) {
    // Records are turned on ahead of the next step. They are turned off only a tick after the pause has begun, so that
    // a launch from before the pause has returned.
    if (is_wanted) activity_.turn_on();
    if (!is_wanted && time_ns - paused_at_ns_ >= short_period_ns) activity_.try_to_turn_off();
  }
  return Schedule::current().records_everything() || Schedule::current().is_idle() ? long_period : short_period;
}

void PauseController::pause() {
  if (!may_trace_) return;
  paused_at_ns_ = paused_from_ns_ = now_ns();
  may_trace_ = false;
}

// The recorded pause begins before may_trace() turns false and ends after it turns true, so it covers every launch
// whose work is missing.
void PauseController::resume() {
  if (may_trace_ || (!activity_.is_on() && captures_ > 0)) return;
  activity_.turn_on();
  may_trace_ = true;
  write_pause();
  paused_from_ns_ = 0;
}

void PauseController::write_progress() {
  const std::scoped_lock guard(state_lock_);
  // A paused run may last for months, and its recording must not grow meanwhile.
  if (!may_trace_ && !Schedule::current().is_idle()) write_pause();
}

void PauseController::write_pause() {
  const auto time_ns = now_ns();
  log_.write(Pause{std::exchange(paused_from_ns_, time_ns), time_ns, PauseCause::subsampled});
  const std::scoped_lock guard(graphs_lock_);
  for (auto& [graph, replays] : graphs_) {
    if (replays.correlation != 0 && replays.skipped > 0)
      log_.write(Skipped{.correlation = replays.correlation, .steps = std::exchange(replays.skipped, 0)});
  }
}

}  // namespace layerprof::cupti
