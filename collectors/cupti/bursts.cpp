#include "bursts.h"

#include "recording/clock.h"
#include "recording/schedule.h"

namespace layerprof::cupti {

using recording::now_ns;
using recording::Schedule;

void Bursts::count_replay(std::uintptr_t graph, std::uint64_t correlation, bool is_recorded) {
  constexpr std::size_t max_graphs = 4096;
  const auto time_ns = last_replay_ns_ = now_ns();
  if (is_recorded && replays_++ == 0) first_replay_ns_ = time_ns;
  if (!Schedule::current().in_window(time_ns)) return;
  const std::scoped_lock guard(lock_);
  if (graphs_.size() == max_graphs && !graphs_.contains(graph)) return;
  Replays& replays = graphs_[graph];
  if (is_recorded) replays.correlation = correlation;
  if (!is_recorded) ++replays.skipped;
  if (replays.correlation == 0) has_new_graph_ = true;
}

bool Bursts::is_resting(std::int64_t time_ns) {
  constexpr std::int64_t burst_replays = 128;
  constexpr std::int64_t min_burst_ns = 100'000'000;
  constexpr std::int64_t rest_factor = 15;
  const auto burst_ns = time_ns - first_replay_ns_;
  // Without replays tracing costs little, and a graph that was never traced has nothing to be counted as.
  const bool is_needless = time_ns - last_replay_ns_ > std::max(min_burst_ns, 4 * replay_period_ns_);
  if (has_new_graph_.exchange(false) || is_needless) {
    rest_until_ns_ = 0;
    if (is_needless) replays_ = 0;
  } else if (time_ns >= rest_until_ns_ && replays_ >= burst_replays && burst_ns >= min_burst_ns) {
    rest_until_ns_ = time_ns + rest_factor * burst_ns;
    replay_period_ns_ = burst_ns / replays_;
  }
  if (time_ns < rest_until_ns_) replays_ = 0;
  return time_ns < rest_until_ns_;
}

std::chrono::milliseconds Bursts::tick() {
  constexpr std::chrono::milliseconds short_period{4};
  constexpr std::chrono::milliseconds long_period{50};
  constexpr std::int64_t notice_ns = 2 * std::chrono::nanoseconds(short_period).count();
  const Schedule& schedule = Schedule::current();
  const auto time_ns = now_ns();
  const bool is_wanted =
      !(!schedule.terms().full_detail && is_resting(time_ns)) && !schedule.bursts(time_ns, time_ns + notice_ns).empty();
  // The pause reaches past both switches, so a step that either may have spoilt is known.
  if (is_wanted && !may_trace_) {
    may_trace_ = true;
    activity_.set_thinned(false);
    write_progress();
    paused_from_ns_ = 0;
  } else if (!is_wanted && may_trace_) {
    paused_from_ns_ = time_ns;
    activity_.set_thinned(true);
    may_trace_ = false;
  }
  return schedule.takes_everything() ? long_period : short_period;
}

void Bursts::write_progress() {
  if (paused_from_ns_ == 0) return;
  const auto time_ns = now_ns();
  log_.write(Pause{std::exchange(paused_from_ns_, time_ns), time_ns, PauseCause::thinned});
  const std::scoped_lock guard(lock_);
  for (auto& [graph, replays] : graphs_) {
    if (replays.correlation != 0 && replays.skipped > 0)
      log_.write(Skipped{.correlation = replays.correlation, .steps = std::exchange(replays.skipped, 0)});
  }
}

}  // namespace layerprof::cupti
