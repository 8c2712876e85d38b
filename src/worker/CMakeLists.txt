gatherd_library(gatherd_worker
  broadcast_client.cpp link.cpp link_thread.cpp runtime.cpp stack_fetcher.cpp
  vitals/flight_recorder.cpp vitals/recorder_dump.cpp vitals/reported_collectives.cpp
  vitals/gpu_gauge.cpp vitals/old_string_abi.cpp vitals/profile.cpp vitals/sampler.cpp
  vitals/vitals_keeper.cpp)
set_source_files_properties(vitals/old_string_abi.cpp PROPERTIES
  COMPILE_DEFINITIONS _GLIBCXX_USE_CXX11_ABI=0 SKIP_UNITY_BUILD_INCLUSION ON)
gatherd_public_headers(gatherd_worker)
target_link_libraries(gatherd_worker PUBLIC gatherd_launch PRIVATE ${CMAKE_DL_LIBS})
