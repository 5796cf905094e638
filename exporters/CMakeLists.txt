# The files of page/ are compiled in, so that the program needs nothing beside it to write a report.
set(page_files "")
foreach(name charts.js details.js elements.js flame.js flame_file.js pictures.css report.css report.html report.js
             tables.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  file(READ page/${name} text)
  string(APPEND page_files "    {\"${name}\", R\"page(${text})page\"},\n")
endforeach()
configure_file(page/page_files.h.in page_files.h @ONLY)

sources_in(sources . base pictures summary tables)
add_library(layerprof_exporters STATIC ${sources})
target_include_directories(layerprof_exporters SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(layerprof_exporters PUBLIC layerprof_types PRIVATE nlohmann_json::nlohmann_json ${zlib})
