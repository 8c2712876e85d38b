# A library, so that the fuzzers can link it.
gatherd_library(gatherd_commands
  chief_command.cpp child.cpp export_command.cpp launch_environment.cpp metric_line.cpp
  python_command.cpp relay_command.cpp report.cpp run_command.cpp service.cpp signals.cpp status_command.cpp
  tail_command.cpp worker_command.cpp
  view/csv_table.cpp view/feed.cpp view/feed_text.cpp view/going_back_remarks.cpp view/key_filter.cpp view/labels.cpp
  view/rank_table.cpp view/sparklines.cpp view/status_text.cpp view/terminal.cpp view/viewed_run.cpp)
target_link_libraries(gatherd_commands PUBLIC gatherd::client gatherd_chief gatherd_relay)

target_sources(gatherd_commands PRIVATE
  diagnose_command.cpp dumps/dump_files.cpp dumps/dumped_job.cpp)
file(READ dumps/read_dumps.py script)
file(CONFIGURE OUTPUT generated/read_dumps_script.h @ONLY
  CONTENT "inline constexpr const char* read_dumps_script = R\"script(@script@)script\";")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dumps/read_dumps.py)
target_include_directories(gatherd_commands SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

gatherd_executable(gatherd main.cpp)
target_link_libraries(gatherd PRIVATE gatherd_commands CLI11::CLI11)
# Parsing arguments takes no time, and optimising CLI11 takes much.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -Og)
