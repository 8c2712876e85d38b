# The shim's own driver, unchanged, on a double of the CUDA runtime. As objects, they come before
# the real driver in any program that links them.
add_library(cuda_double OBJECT
  control.cpp grid.cpp machine.cpp runtime.cpp "${gatherd_SOURCE_DIR}/src/tensor/cuda/driver_cuda.cpp")
gatherd_configure(cuda_double)
set_source_files_properties(grid.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(cuda_double BEFORE PUBLIC include)
target_link_libraries(cuda_double PUBLIC gatherd::client ${CMAKE_DL_LIBS})
target_link_options(cuda_double INTERFACE LINKER:--wrap=dlopen,--wrap=dlsym)

if(GATHERD_PYTHON)
  # The Python module once more, which tests/python/support/cuda_double.py loads in place of the real one.
  add_library(native_on_double MODULE $<TARGET_OBJECTS:_native>)
  set_target_properties(native_on_double PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${gatherd_BINARY_DIR}/bin")
  target_link_libraries(native_on_double PRIVATE cuda_double nanobind-static)
endif()
