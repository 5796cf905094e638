// The report of stacks that have no times.
#pragma once

#include "layerprof/profile.h"
#include "table.h"

namespace layerprof {

// Of all the events.
Table weights_table(const Profile& profile);

}  // namespace layerprof
