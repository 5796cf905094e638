add_library(layerprof_aggregators STATIC
  aggregate.cpp
  cost/aten.cpp
  cost/cost_model.cpp
  cost/expression.cpp
  cost/matmul_formulas.cpp
  cost/memory_formulas.cpp
  cost/user_formulas.cpp
  evidence.cpp
  findings.cpp
  generation.cpp
  kinds.cpp
  layer_tree.cpp
  notes.cpp
  operator_rows.cpp
  plan.cpp
  roofline.cpp
  statistics.cpp
  step_cutter.cpp
  survey.cpp
  tree_rows.cpp)
target_link_libraries(layerprof_aggregators PUBLIC layerprof_types)
