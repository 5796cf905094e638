#include "src/base/interruptible_wait.h"

#include <algorithm>

#include "collectors/posix/clock.h"

namespace layerprof {

InterruptibleWait::InterruptibleWait() {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals_, &inherited_mask_);
}

InterruptibleWait::~InterruptibleWait() { sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr); }

bool InterruptibleWait::until(std::int64_t until_ns, const std::function<bool()>& is_over) const {
  constexpr std::int64_t period_ns = 20'000'000;
  while (!is_over()) {
    const auto left_ns = until_ns - recording::now_ns();
    if (left_ns <= 0) break;
    const timespec pause{0, std::min(left_ns, period_ns)};
    if (sigtimedwait(&signals_, nullptr, &pause) > 0) return true;
  }
  return false;
}

}  // namespace layerprof
