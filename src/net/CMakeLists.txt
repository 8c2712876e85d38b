gatherd_library(gatherd_net
  address.cpp broadcast_client.cpp broadcast_server.cpp chief_file.cpp chief_search.cpp
  chief_starter.cpp dealer.cpp default_directory.cpp link.cpp locator.cpp placement.cpp probe.cpp
  router.cpp secret.cpp server.cpp stack_fetcher.cpp viewer.cpp)
gatherd_public_headers(gatherd_net)
target_link_libraries(gatherd_net PUBLIC gatherd_core gatherd_os PRIVATE gatherd_sodium gatherd_zmq)

# A wheel's build directory is gone by the time it runs, and the package names its own program.
if(NOT SKBUILD)
  set(built_program "${gatherd_BINARY_DIR}/bin/gatherd")
endif()
set_source_files_properties(chief_starter.cpp PROPERTIES
  COMPILE_DEFINITIONS "GATHERD_BUILT_PROGRAM=\"${built_program}\"")
