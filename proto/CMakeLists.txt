gatherd_library(gatherd_proto
  call.cpp codec.cpp control_codec.cpp ending.cpp failure.cpp key_set.cpp log_batch.cpp partial.cpp parts.cpp reader.cpp
  relay_messages.cpp value_codec.cpp vitals.cpp)
gatherd_public_headers(gatherd_proto)
target_compile_definitions(gatherd_proto PRIVATE GATHERD_VERSION="${gatherd_VERSION}")
target_link_libraries(gatherd_proto PUBLIC gatherd_base)
