find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "gatherd needs Python 3.10 or later with its headers. On Debian or Ubuntu:\n"
    "  apt-get install python3-dev")
endif()
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_STATIC NB_SUPPRESS_WARNINGS
  native/bind_cache.cpp native/bind_collectives.cpp native/bind_record.cpp native/bind_session.cpp
  native/call_site.cpp
  native/frames.cpp native/metric_reader.cpp native/module.cpp native/objects.cpp native/piece_reader.cpp
  native/planned_calls.cpp native/torch_tensor.cpp
  native/python.cpp native/stacks.cpp  native/tensor_facts.cpp native/tensor_reader.cpp)
gatherd_configure(_native)
target_compile_definitions(_native PRIVATE GATHERD_VERSION="${gatherd_VERSION}")
target_link_libraries(_native PRIVATE gatherd::client)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION gatherd)
  install(TARGETS gatherd RUNTIME DESTINATION gatherd/bin)
  install(FILES gatherd-exec.pth DESTINATION .)
  return()
endif()

# The package as it would be installed, made of links, for PYTHONPATH=<build>/python.
set(package "${gatherd_BINARY_DIR}/python/gatherd")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(CREATE_LINK "${gatherd_BINARY_DIR}/bin" "${package}/bin" SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/gatherd" gatherd/*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/gatherd/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()
