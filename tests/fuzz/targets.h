#pragma once

#include <stdexcept>
#include <string_view>

/// Each takes any bytes. It throws, or trips a sanitizer, only if the product is at fault.
namespace gatherd::fuzz {

void wire(std::string_view input);
void objects(std::string_view input);
void worker_lines(std::string_view input);
void record_files(std::string_view input);
void recorder_dumps(std::string_view input);
void lanes(std::string_view input);
void relays(std::string_view input);
void secrets(std::string_view input);

inline void require(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

}  // namespace gatherd::fuzz
