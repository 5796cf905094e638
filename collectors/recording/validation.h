// What every reader demands of an event, so that no analysis has to doubt one. Each function throws Error.
#pragma once

#include "layerprof/event.h"

namespace layerprof::recording {

void validate(const Tensor& tensor);
void validate(const Peaks& peaks);
void validate(const Options& options);

}  // namespace layerprof::recording
