// The findings on how many threads a model on a CPU is given.
#pragma once

#include "findings.h"
#include "survey.h"

namespace layerprof {

Processors processors_in(const Survey& survey);

std::optional<Finding> too_many_threads(const Symptoms& symptoms);
std::optional<Finding> unused_cores(const Symptoms& symptoms);

}  // namespace layerprof
