// The arguments of an operator in a Kineto trace.
#pragma once

#include "host_trace.h"

namespace layerprof::importing {

class KinetoOperands {
 public:
  explicit KinetoOperands(Timeline& timeline) : timeline_(timeline) {}

  // 0 where the trace has no shapes. Call it in the order of the trace.
  Timeline::Id of(Json arguments);

  // Older traces have neither.
  bool has_types() const { return has_types_; }
  bool has_numbers() const { return has_numbers_; }

 private:
  struct Known {
    Timeline::Id id = 0;
    DType first_type = DType::unknown;
  };

  Timeline& timeline_;
  ByText<Known> known_;
  std::string key_;
  DType last_type_ = DType::unknown;
  bool has_types_ = false;
  bool has_numbers_ = false;
};

}  // namespace layerprof::importing
