cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

find_package(gatherd 0.2 REQUIRED)
add_executable(trainer trainer.cpp)
target_link_libraries(trainer PRIVATE gatherd::client)
