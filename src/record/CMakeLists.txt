gatherd_library(gatherd_record journal.cpp record_writer.cpp row_reader.cpp run_file.cpp run_store.cpp)
target_link_libraries(gatherd_record PUBLIC gatherd_core gatherd_os)
