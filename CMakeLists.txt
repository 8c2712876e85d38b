cmake_minimum_required(VERSION 3.22)
project(gatherd VERSION 0.1.0 LANGUAGES CXX)

set(standalone OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(standalone ON)
endif()
option(GATHERD_TESTS "Build the tests, examples and benchmarks" ${standalone})
option(GATHERD_PYTHON "Build the Python module" ${SKBUILD})
option(GATHERD_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(proto)
add_subdirectory(src/core)
