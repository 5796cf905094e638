add_library(layerprof_exporters STATIC
  cpu_summary.cpp cpu_tables.cpp folded.cpp gpu_tables.cpp json.cpp markdown.cpp session_tables.cpp
  summary.cpp table.cpp tables.cpp terminal.cpp weights.cpp)
target_link_libraries(layerprof_exporters PUBLIC layerprof_types PRIVATE nlohmann_json::nlohmann_json)
