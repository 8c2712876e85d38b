gatherd_executable(gatherd
  chief_command.cpp child.cpp launch_environment.cpp main.cpp metric_line.cpp run_command.cpp
  signals.cpp tail_command.cpp worker_command.cpp)
target_link_libraries(gatherd PRIVATE gatherd::client gatherd_chief CLI11::CLI11)
