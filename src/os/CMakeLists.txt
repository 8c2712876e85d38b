gatherd_library(gatherd_os
  chief_lock.cpp directory.cpp family.cpp file.cpp host_gauge.cpp memory.cpp process.cpp
  shared_memory.cpp spawn.cpp)
target_link_libraries(gatherd_os PUBLIC gatherd_proto Threads::Threads)
