# The SDK has this, for `BroadcastServer` and the report, and to run `on_finding` once the chief has gone.
gatherd_library(gatherd_server
  broadcast_server.cpp finding_command.cpp options.cpp run_status.cpp server.cpp settings_table.cpp
  side_combiner.cpp)
gatherd_public_headers(gatherd_server)
target_link_libraries(gatherd_server PUBLIC gatherd_launch gatherd_record)

gatherd_library(gatherd_chief
  chief.cpp chief_log.cpp excerpt_service.cpp main_loop.cpp row_echo.cpp)
target_compile_definitions(gatherd_chief PUBLIC GATHERD_VERSION="${gatherd_VERSION}")
target_link_libraries(gatherd_chief PUBLIC gatherd_server gatherd_record_writer PRIVATE spdlog::spdlog)

if(GATHERD_prometheus_pull_LIBRARY AND GATHERD_prometheus_core_LIBRARY AND GATHERD_prometheus_INCLUDE_DIR)
  target_sources(gatherd_chief PRIVATE prometheus/exporter.cpp prometheus/series.cpp)
  target_include_directories(gatherd_chief SYSTEM PRIVATE "${GATHERD_prometheus_INCLUDE_DIR}")
  target_link_libraries(gatherd_chief PRIVATE "${GATHERD_prometheus_pull_LIBRARY}" "${GATHERD_prometheus_core_LIBRARY}")
else()
  message(STATUS "gatherd: building without --prometheus, which needs prometheus-cpp-dev")
  target_sources(gatherd_chief PRIVATE prometheus/exporter_absent.cpp)
endif()
