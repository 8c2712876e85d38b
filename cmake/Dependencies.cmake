# Each library that is missing is named with its Debian package, all in one message.
set(missing_packages "")

macro(gatherd_require name debian_package)
  find_package(${name} ${ARGN} CONFIG QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

# For libraries whose distribution packages have no usable CMake config.
macro(gatherd_require_library target library header debian_package)
  find_library(GATHERD_${target}_LIBRARY ${library})
  find_path(GATHERD_${target}_INCLUDE_DIR ${header})
  if(GATHERD_${target}_LIBRARY AND GATHERD_${target}_INCLUDE_DIR)
    add_library(gatherd_${target} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(gatherd_${target} PROPERTIES
      IMPORTED_LOCATION "${GATHERD_${target}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${GATHERD_${target}_INCLUDE_DIR}")
  else()
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
gatherd_require(fmt libfmt-dev 8)
gatherd_require(spdlog libspdlog-dev 1.9)
gatherd_require(nlohmann_json nlohmann-json3-dev 3.10)
gatherd_require(CLI11 libcli11-dev 2)
gatherd_require_library(hwy hwy hwy/highway.h libhwy-dev)
gatherd_require_library(isal isal isa-l/crc.h libisal-dev)
gatherd_require_library(simdjson simdjson simdjson.h libsimdjson-dev)
gatherd_require_library(sodium sodium sodium.h libsodium-dev)
gatherd_require_library(zmq zmq zmq.hpp "libzmq3-dev;cppzmq-dev")
find_path(GATHERD_utfcpp_INCLUDE_DIR utf8/unchecked.h PATH_SUFFIXES utf8cpp)
if(NOT GATHERD_utfcpp_INCLUDE_DIR)
  list(APPEND missing_packages libutfcpp-dev)
endif()
if(GATHERD_TESTS)
  gatherd_require(Catch2 catch2)
endif()

# Only `--prometheus` needs it. Debian's CMake config for it wants libraries that this does not use.
find_library(GATHERD_prometheus_pull_LIBRARY prometheus-cpp-pull)
find_library(GATHERD_prometheus_core_LIBRARY prometheus-cpp-core)
find_path(GATHERD_prometheus_INCLUDE_DIR prometheus/exposer.h)

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "gatherd needs libraries that were not found. On Debian or Ubuntu:\n"
    "  apt-get install ${missing_packages}")
endif()
