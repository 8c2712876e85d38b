if(Catch2_VERSION_MAJOR GREATER_EQUAL 3)
  set(catch_main Catch2::Catch2WithMain)
else()
  add_library(catch_main STATIC catch_main.cpp)
  target_compile_options(catch_main PRIVATE -O0 -fno-sanitize=all)
  target_link_libraries(catch_main PUBLIC Catch2::Catch2)
  set(catch_main catch_main)
endif()

function(gatherd_test target)
  gatherd_executable(${target} ${ARGN})
  target_compile_definitions(${target} PRIVATE GATHERD_CATCH_VERSION=${Catch2_VERSION_MAJOR})
  target_link_libraries(${target} PRIVATE gatherd::client ${catch_main})
  add_test(NAME ${target} COMMAND ${target})
  set_tests_properties(${target} PROPERTIES TIMEOUT 600)
endfunction()

gatherd_test(core_tests
  chief_machine_test.cpp codec_test.cpp fuzz_inputs_test.cpp record_test.cpp reducer_test.cpp totals_test.cpp
  inquiry_test.cpp plain_numbers_test.cpp usage_test.cpp verdict_test.cpp
  simulation/alerts_test.cpp simulation/faulty_job.cpp simulation/invariants.cpp
  simulation/lane_test.cpp simulation/relay_test.cpp simulation/simulated_lanes.cpp
  simulation/simulated_relays.cpp
  simulation/planted_bugs.cpp simulation/random_faults_test.cpp simulation/reducer_samples.cpp
  simulation/scenario_test.cpp simulation/simulated_disk.cpp simulation/simulated_network.cpp
  simulation/simulation.cpp simulation/going_back_test.cpp step_set_test.cpp)
set_target_properties(core_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 10)
target_compile_definitions(core_tests PRIVATE GATHERD_SOURCE_DIR="${gatherd_SOURCE_DIR}")
target_link_libraries(core_tests PRIVATE fuzz_targets gatherd_relay)

# These have threads, and so also run under TSan.
gatherd_test(sdk_tests
  allocation_count.cpp channel_test.cpp device_test.cpp driver_test.cpp graph_test.cpp tensor_test.cpp
  worker_test.cpp)
target_link_libraries(sdk_tests PRIVATE cuda_double gatherd_hwy)
target_link_options(sdk_tests PRIVATE LINKER:--wrap=_Znwm,--wrap=_Znam)

foreach(program guest_program manual_snippet mixed_rank)
  gatherd_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE gatherd::client)
endforeach()

add_library(failing_sync MODULE failing_sync.cpp)
set_target_properties(failing_sync PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${gatherd_BINARY_DIR}/bin")

# What only other configurations build, so that the compiler and clang-tidy see it here too.
set(elsewhere
  cmake/installed_program.cpp src/chief/prometheus/exporter_absent.cpp
  src/tensor/cuda/driver_absent.cpp tests/fuzz/entry.cpp tests/outside_project/trainer.cpp)
list(TRANSFORM elsewhere PREPEND "${gatherd_SOURCE_DIR}/")
gatherd_library(built_elsewhere ${elsewhere})
target_link_libraries(built_elsewhere PRIVATE gatherd::client)
