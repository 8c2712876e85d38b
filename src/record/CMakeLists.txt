gatherd_library(gatherd_record
  event_format.cpp excerpt.cpp joined_rows.cpp journal.cpp record_writer.cpp recorded_status.cpp
  row_index.cpp row_reader.cpp run_end.cpp run_file.cpp run_store.cpp tensorboard.cpp)
target_link_libraries(gatherd_record PUBLIC gatherd_core gatherd_os)
