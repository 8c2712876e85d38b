gatherd_executable(line_fit line_fit.cpp)
target_link_libraries(line_fit PRIVATE gatherd::client)
