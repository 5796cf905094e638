#include "collectors/injected/python/frames.h"

#include "collectors/injected/python/pausing.h"
#include "collectors/recording/writer/detail_selector.h"

namespace layerprof::python {

void switch_hooks(bool is_paused) {
  hooks_were_paused = is_paused;
  recording::DetailSelector::let_operators_follow_schedule();
  if (!is_paused) mark_running_calls(OwnCalls::muted);
}

}  // namespace layerprof::python
