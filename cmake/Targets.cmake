function(gatherd_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Hidden symbols keep our copies of libraries apart from others in a training process.
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    CXX_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON
    UNITY_BUILD ${GATHERD_UNITY}
    UNITY_BUILD_BATCH_SIZE 12
    VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${target} PRIVATE "${gatherd_SOURCE_DIR}" "${gatherd_SOURCE_DIR}/src")
  target_link_libraries(${target} PRIVATE fmt::fmt)
  # Compensated sums rely on each operation being rounded as written.
  set(flags -ffp-contract=off -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC reports these wrongly inside std::variant, std::optional and std::string.
    list(APPEND flags -Wno-maybe-uninitialized -Wno-restrict -Wno-free-nonheap-object)
    # And this in a unity build, where it takes a source file for a header.
    list(APPEND flags -Wno-subobject-linkage)
  endif()
  if(GATHERD_WERROR)
    list(APPEND flags -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
endfunction()

function(gatherd_library target)
  add_library(${target} STATIC ${ARGN})
  gatherd_configure(${target})
endfunction()

function(gatherd_executable target)
  add_executable(${target} ${ARGN})
  gatherd_configure(${target})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${gatherd_BINARY_DIR}/bin")
endfunction()

function(gatherd_public_headers target)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
  if(NOT SKBUILD)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()
