set(writer_sources recording/file_writer.cpp recording/thread_recorder.cpp)

add_library(layerprof_collectors STATIC
  ${writer_sources}
  recording/event_json.cpp
  recording/json_lines.cpp
  recording/reader.cpp
  recording/record_decoder.cpp
  recording/validation.cpp)
target_link_libraries(layerprof_collectors PUBLIC layerprof_types PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

# What is loaded into the profiled program. The launcher finds it at ../lib/layerprof, in the build tree as when
# installed.
set(support_dir lib/layerprof)

# It carries its own C++ library and exports one symbol, so it works beside whichever library the program loads. It is
# never sanitized, because Python is not.
add_library(layerprof_native MODULE
  ${writer_sources}
  python/arguments.cpp
  python/call_slot.cpp
  python/extension.cpp
  python/frames.cpp
  python/layers.cpp
  python/place.cpp
  python/tensors.cpp
  torch/operators.cpp)
target_include_directories(layerprof_native PRIVATE . ../include)
target_link_libraries(layerprof_native PRIVATE Python3::Module Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(layerprof_native PRIVATE
  -static-libstdc++ LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/python/exports.map)
set_target_properties(layerprof_native PROPERTIES
  PREFIX "" OUTPUT_NAME native SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${support_dir}/python/_layerprof)
install(TARGETS layerprof_native DESTINATION ${support_dir}/python/_layerprof)

function(ship_files destination)
  foreach(file IN LISTS ARGN)
    get_filename_component(name ${file} NAME)
    configure_file(${file} ${PROJECT_BINARY_DIR}/${support_dir}/${destination}/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} DESTINATION ${support_dir}/${destination})
endfunction()

ship_files(python python/shim/sitecustomize.py)
ship_files(python/_layerprof
  python/shim/_layerprof/__init__.py
  python/shim/_layerprof/imports.py
  python/shim/_layerprof/probe.py
  python/shim/_layerprof/pytorch.py)
ship_files(probe/torch torch/probe.cpp torch/probe_host.h torch/probe_values.h)
ship_files(probe/recording recording/encoder.h recording/format.h)
ship_files(probe/layerprof ../include/layerprof/value.h)
