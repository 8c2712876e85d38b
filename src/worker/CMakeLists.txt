gatherd_library(gatherd_worker
  broadcast_client.cpp link.cpp link_thread.cpp runtime.cpp stack_fetcher.cpp
  vitals/flight_recorder.cpp vitals/recorder_dump.cpp vitals/reported_collectives.cpp
  vitals/sampler.cpp vitals/vitals_keeper.cpp)
gatherd_public_headers(gatherd_worker)
target_link_libraries(gatherd_worker PUBLIC gatherd_launch PRIVATE ${CMAKE_DL_LIBS})
