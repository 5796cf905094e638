#include "collectors/injected/python/pausing.h"

#include "collectors/injected/python/frames.h"
#include "collectors/recording/writer/detail_selector.h"

namespace layerprof::python {

void switch_hooks(bool is_paused, OwnCalls own_calls) {
  hooks_were_paused = is_paused;
  recording::DetailSelector::let_operators_follow_schedule();
  if (!is_paused) mark_running_calls(own_calls);
}

}  // namespace layerprof::python
