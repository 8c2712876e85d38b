# The SDK has this, and only the chief's program the rest.
gatherd_library(gatherd_record
  curves.cpp disk.cpp going_back.cpp incidents.cpp late_endings.cpp launches.cpp run_file.cpp
  timeline.cpp timeline_codec.cpp
  reading/cache_update.cpp reading/columns.cpp reading/excerpt.cpp reading/joined_rows.cpp
  reading/parsing_ahead.cpp reading/row_joiner.cpp
  reading/line_reader.cpp reading/recorded_status.cpp reading/row_index.cpp reading/run_end.cpp
  reading/run_reader.cpp reading/time_account.cpp reading/value_feed.cpp)
gatherd_public_headers(gatherd_record)
target_link_libraries(gatherd_record PUBLIC gatherd_core gatherd_os)

gatherd_library(gatherd_record_writer
  writing/event_format.cpp writing/journal.cpp writing/live_curves.cpp writing/record_writer.cpp
  writing/run_store.cpp writing/tensorboard.cpp writing/usage_files.cpp)
target_link_libraries(gatherd_record_writer PUBLIC gatherd_record PRIVATE gatherd_isal)
