set(GATHERD_CUDA AUTO CACHE STRING "Build the CUDA shim: ON, OFF, or AUTO for wherever nvcc is")
set(GATHERD_HAS_CUDA OFF)

if(GATHERD_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    if(NOT DEFINED ENV{CUDACXX})
      set(ENV{CUDACXX} "${CUDAToolkit_NVCC_EXECUTABLE}")
    endif()
    # An nvcc that rejects the host compiler must not fail a build that can do without it.
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      set(GATHERD_HAS_CUDA ON)
    endif()
  endif()
  if(NOT GATHERD_HAS_CUDA AND NOT GATHERD_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "GATHERD_CUDA is ON, but no working CUDA Toolkit 12 or later was found")
  endif()
endif()

if(NOT GATHERD_HAS_CUDA)
  message(STATUS "gatherd: building without the CUDA shim")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND DEFINED ENV{CUDAARCHS})
  # CMake itself reads that variable only in a new build tree.
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # Machine code from Turing on, as far as the toolkit knows. The driver compiles the last one's PTX
  # for later cards.
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()
endif()
enable_language(CUDA)

# Fused multiply-adds would undo the compensated sums. A spill or a stack frame is a warning.
set(GATHERD_CUDA_FLAGS -std=c++20 --expt-relaxed-constexpr --fmad=false --threads=0
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(GATHERD_WERROR)
  list(APPEND GATHERD_CUDA_FLAGS --Werror=all-warnings)
endif()
