find_package(Catch2 REQUIRED)

add_executable(layerprof_tests
  unit/fuzz_test.cpp
  unit/main.cpp
  unit/peaks_test.cpp
  unit/recording_test.cpp
  unit/statistics_test.cpp)
target_include_directories(layerprof_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(layerprof_tests PRIVATE LAYERPROF_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
# Optimising Catch2's macros takes longer than running them.
target_compile_options(layerprof_tests PRIVATE -O0)
target_link_libraries(layerprof_tests PRIVATE
  layerprof_aggregators layerprof_collectors layerprof_exporters layerprof_peaks Catch2::Catch2)
add_test(NAME unit COMMAND layerprof_tests)
