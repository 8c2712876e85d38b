gatherd_library(gatherd_proto
  array.cpp call.cpp codec.cpp control_codec.cpp failure.cpp json_fields.cpp json_parse.cpp
  json_write.cpp log_batch.cpp partial.cpp parts.cpp reader.cpp storage.cpp text.cpp value.cpp
  value_codec.cpp)
gatherd_public_headers(gatherd_proto)
target_link_libraries(gatherd_proto PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
