gatherd_library(gatherd_tensor
  layout.cpp cpu/reduce.cpp cpu/simd.cpp cpu/simd_bits.cpp cpu/sketch_counter.cpp
  cuda/device_call.cpp cuda/device_queue.cpp cuda/devices.cpp cuda/plan.cpp cuda/replayed_call.cpp
  cuda/slot_ring.cpp)
set_target_properties(gatherd_tensor PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
gatherd_public_headers(gatherd_tensor)
target_link_libraries(gatherd_tensor PUBLIC gatherd_core gatherd_os PRIVATE gatherd_hwy)
# The instruction sets left out would add build time and no speed. The loops need the vectoriser.
set_source_files_properties(cpu/simd.cpp cpu/simd_bits.cpp PROPERTIES
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL)"
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>")

# An object of its own, so that the tests can link the driver against another runtime instead.
set_source_files_properties(cuda/driver_cuda.cpp cuda/driver_absent.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
if(GATHERD_HAS_CUDA)
  target_sources(gatherd_tensor PRIVATE cuda/driver_cuda.cpp cuda/kernels.cu)
  set_target_properties(gatherd_tensor PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(gatherd_tensor PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  set_source_files_properties(cuda/kernels.cu PROPERTIES COMPILE_OPTIONS "${GATHERD_CUDA_FLAGS}")
else()
  target_sources(gatherd_tensor PRIVATE cuda/driver_absent.cpp)
endif()
