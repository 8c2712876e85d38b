gatherd_library(gatherd_chief chief.cpp chief_log.cpp options.cpp settings_table.cpp)
target_compile_definitions(gatherd_chief PUBLIC GATHERD_VERSION="${gatherd_VERSION}")
target_link_libraries(gatherd_chief PUBLIC gatherd_net gatherd_record PRIVATE spdlog::spdlog)
