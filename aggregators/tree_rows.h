// The layer tree with inclusive figures, and runs of numbered blocks that are built alike folded into one.
#pragma once

#include <vector>

#include "layerprof/profile.h"

namespace layerprof {

std::vector<TreeRow> fold_tree(const std::vector<Layer>& layers);

}  // namespace layerprof
