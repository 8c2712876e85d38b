gatherd_library(gatherd_launch
  ancestry.cpp chief_file.cpp chief_search.cpp chief_starter.cpp default_directory.cpp host_relay.cpp
  locator.cpp placement.cpp service.cpp stray_chief.cpp viewer.cpp)
gatherd_public_headers(gatherd_launch)
target_link_libraries(gatherd_launch PUBLIC gatherd_core gatherd_transport)

# A wheel's build directory is gone by the time it runs, and the package names its own program.
if(NOT SKBUILD)
  set(built_program "${gatherd_BINARY_DIR}/bin/gatherd")
endif()
set_source_files_properties(chief_starter.cpp PROPERTIES
  COMPILE_DEFINITIONS "GATHERD_BUILT_PROGRAM=\"${built_program}\"")
