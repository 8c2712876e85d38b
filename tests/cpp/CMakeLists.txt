gatherd_executable(mixed_rank mixed_rank.cpp)
target_link_libraries(mixed_rank PRIVATE gatherd::client)
