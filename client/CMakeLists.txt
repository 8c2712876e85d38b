gatherd_library(gatherd_client
  cpp/after_close.cpp cpp/config.cpp cpp/last_words.cpp cpp/process_exit.cpp cpp/session.cpp cpp/worker.cpp
  cpp/program.cpp
  cpp/collectives/operations.cpp cpp/collectives/request.cpp cpp/collectives/worker_methods.cpp
  cpp/collectives/join/column_summary.cpp cpp/collectives/join/concat.cpp
  cpp/collectives/join/merge.cpp cpp/collectives/join/row_ids.cpp cpp/collectives/join/sparse.cpp
  cpp/logging/activity.cpp cpp/logging/call_spool.cpp cpp/logging/log_buffer.cpp cpp/logging/sections.cpp
  cpp/values/accumulation.cpp cpp/values/capture.cpp cpp/values/measurement.cpp
  cpp/values/metric.cpp cpp/values/rereading.cpp)
add_library(gatherd::client ALIAS gatherd_client)
gatherd_public_headers(gatherd_client)
target_link_libraries(gatherd_client PUBLIC gatherd_record gatherd_server gatherd_tensor gatherd_worker)
set_source_files_properties(cpp/program.cpp PROPERTIES
  COMPILE_DEFINITIONS "GATHERD_VERSION=\"${gatherd_VERSION}\"")
