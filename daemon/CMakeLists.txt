# A library, so that the fuzzers can link it.
gatherd_library(gatherd_commands
  chief_command.cpp child.cpp export_command.cpp launch_environment.cpp metric_line.cpp
  python_command.cpp relay_command.cpp report.cpp run_command.cpp service.cpp signals.cpp status_command.cpp
  tail_command.cpp time_command.cpp worker_command.cpp
  view/csv_table.cpp view/feed.cpp view/feed_text.cpp view/going_back_remarks.cpp view/key_filter.cpp view/labels.cpp
  view/rank_table.cpp view/sparklines.cpp view/status_text.cpp view/terminal.cpp view/viewed_run.cpp)
target_link_libraries(gatherd_commands PUBLIC gatherd::client gatherd_chief gatherd_relay)

target_sources(gatherd_commands PRIVATE
  diagnose_command.cpp dumps/dump_files.cpp dumps/dumped_job.cpp)
target_sources(gatherd_commands PRIVATE
  exec_command.cpp exits.cpp exec/endings.cpp exec/foreground.cpp exec/hook_directory.cpp)
foreach(path dumps/read_dumps.py exec/sitecustomize.py)
  cmake_path(GET path STEM name)
  file(READ ${path} script)
  file(CONFIGURE OUTPUT generated/${name}_script.h @ONLY
    CONTENT "inline constexpr const char* @name@_script = R\"script(@script@)script\";")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
target_include_directories(gatherd_commands SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

gatherd_executable(gatherd main.cpp)
target_link_libraries(gatherd PRIVATE gatherd_commands CLI11::CLI11)
# Parsing arguments takes no time, and optimising CLI11 takes much.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -Og)
