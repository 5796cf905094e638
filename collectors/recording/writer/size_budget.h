// Counts the bytes of a recording, and says how sparsely to record so that they stay within a limit. Any thread or
// process may call these functions, and none takes a lock.
//
// The length of a run is not known in advance, so recording is subsampled more and more as the budget runs out. The
// stride is 1 for the first quarter of the budget, and doubles for each further 25th. The budget thus lasts 40,000
// times as long as its first quarter did. The captures of CUDA graphs cannot be subsampled, so these shares are of the
// budget that the captures leave.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace layerprof::recording {

class SizeBudget {
 public:
  static constexpr std::int64_t never = std::int64_t{1} << 40;  // the stride once the budget is spent

  // A limit of 0 is no limit.
  void reset(std::int64_t limit_bytes) {
    spent_bytes_ = set_aside_bytes_ = 0;
    limit_bytes_ = limit_bytes;
  }

  // Charges `bytes` to the budget, and returns whether the total is still within it.
  bool spend(std::int64_t bytes) {
    const auto limit_bytes = limit_bytes_.load(std::memory_order_relaxed);
    return limit_bytes == 0 || spent_bytes_.fetch_add(bytes, std::memory_order_relaxed) + bytes <= limit_bytes;
  }
  std::int64_t spent_bytes() const { return spent_bytes_.load(std::memory_order_relaxed); }

  // Keeps this many of the bytes that were spent from widening the stride. They still count towards the limit.
  // Processes that capture graphs at the same time each count the bytes of the others too, so the sum is capped.
  void set_aside(std::int64_t bytes) {
    auto known = set_aside_bytes_.load(std::memory_order_relaxed);
    while (!set_aside_bytes_.compare_exchange_weak(known, std::clamp<std::int64_t>(known + bytes, 0, spent_bytes())))
      continue;
  }

  // One part of the time in this many is to be recorded.
  std::int64_t stride() const {
    constexpr std::int64_t shares = 25;
    // The last doubling ends at 93% of the budget, which leaves room for the steps that are still open.
    constexpr std::int64_t max_doublings = 17;
    const auto limit_bytes = limit_bytes_.load(std::memory_order_relaxed);
    const auto aside_bytes = set_aside_bytes_.load(std::memory_order_relaxed);
    const auto budget = limit_bytes - aside_bytes;
    const auto over_bytes = spent_bytes() - aside_bytes - budget / 4;
    if (limit_bytes == 0 || over_bytes < 0) [[likely]] {
      return 1;
    }
    if (budget <= 0) return never;
    const auto doublings = 1 + over_bytes * shares / budget;
    return doublings > max_doublings ? never : std::int64_t{1} << doublings;
  }

 private:
  std::atomic<std::int64_t> limit_bytes_ = 0;
  std::atomic<std::int64_t> spent_bytes_ = 0;
  std::atomic<std::int64_t> set_aside_bytes_ = 0;
};

}  // namespace layerprof::recording
