gatherd_library(gatherd_client
  cpp/accumulation.cpp cpp/activity.cpp cpp/capture.cpp cpp/collectives.cpp cpp/config.cpp
  cpp/inbox.cpp cpp/measurement.cpp cpp/metric.cpp cpp/process_exit.cpp cpp/request.cpp cpp/sections.cpp cpp/session.cpp
  cpp/worker.cpp cpp/worker_collectives.cpp
  cpp/join/column_summary.cpp cpp/join/concat.cpp cpp/join/merge.cpp cpp/join/row_ids.cpp
  cpp/join/sparse.cpp)
add_library(gatherd::client ALIAS gatherd_client)
gatherd_public_headers(gatherd_client)
target_link_libraries(gatherd_client PUBLIC gatherd_net gatherd_tensor)
