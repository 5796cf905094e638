// What the full steps of a model show of one layer. Each counts as often as the timed steps that it stands for.
#pragma once

#include <map>
#include <set>
#include <string>

#include "cost/cost_model.h"
#include "operator_rows.h"
#include "roofline.h"

namespace layerprof {

struct LayerWork {
  // How often a layer was entered, and its time.
  struct Presence {
    double entries = 0;
    double duration_ns = 0;
  };
  Presence timed;
  Presence described;

  OperatorRows operators;
  Demand demand;
  std::set<cost::Family> families;
  Work known;
  std::map<std::string, double, std::less<>> uncosted_ns;
  double allocated_bytes = 0;

  // False for a layer that ran only in steps that are not full, as a rare branch may.
  bool is_described() const { return described.entries > 0 || timed.entries == 0; }

  // So its work follows its calls in the timed steps, and its operators' times its own time in those.
  Divisors divisors(double steps) const {
    const double work =
        described.entries > 0 && timed.entries > 0 ? steps * (described.entries / timed.entries) : steps;
    return {work, described.duration_ns > 0 && timed.duration_ns > 0
                      ? steps * (described.duration_ns / timed.duration_ns)
                      : work};
  }
};

}  // namespace layerprof
