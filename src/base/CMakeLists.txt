gatherd_library(gatherd_base
  array.cpp json_fields.cpp json_parse.cpp json_write.cpp row_format.cpp row_parse.cpp secrets.cpp
  secrets/by_form.cpp secrets/known.cpp secrets/named.cpp secrets/names.cpp storage.cpp text.cpp
  value.cpp)
gatherd_public_headers(gatherd_base)
target_include_directories(gatherd_base SYSTEM PRIVATE "${GATHERD_utfcpp_INCLUDE_DIR}")
target_link_libraries(gatherd_base PRIVATE gatherd_simdjson $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
