// Waits for the end of a window, which the user may bring forward with Ctrl-C or SIGTERM.
#pragma once

#include <csignal>
#include <cstdint>
#include <functional>

namespace layerprof {

// While an object exists, SIGINT and SIGTERM end a wait instead of the process.
class InterruptibleWait {
 public:
  InterruptibleWait();
  InterruptibleWait(const InterruptibleWait&) = delete;
  InterruptibleWait& operator=(const InterruptibleWait&) = delete;
  ~InterruptibleWait();

  // Returns at `until_ns`, on a signal, or within 20 ms after `is_over` has become true. The result is true for a
  // signal.
  bool until(std::int64_t until_ns, const std::function<bool()>& is_over) const;

 private:
  sigset_t signals_{};
  sigset_t inherited_mask_{};
};

}  // namespace layerprof
