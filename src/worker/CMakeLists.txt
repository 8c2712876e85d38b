gatherd_library(gatherd_worker
  broadcast_client.cpp link.cpp link_thread.cpp runtime.cpp stack_fetcher.cpp)
gatherd_public_headers(gatherd_worker)
target_link_libraries(gatherd_worker PUBLIC gatherd_launch)
