#pragma once

#include <cstdlib>
#include <string>

#include "gatherd/error.h"
#include "os/file.h"

/// For the small files of /proc and /sys, any of which may be absent.
namespace gatherd::os {

/// Empty if it cannot be read.
inline std::string content_of(const std::string& path) {
  try {
    return read_file(path, std::size_t{1} << 20U).value_or("");
  } catch (const Error&) {
    return {};
  }
}

/// 0 if there is none, as in a limit of "max".
inline std::uint64_t number_after(const std::string& text, std::string_view label) {
  const std::size_t at = text.find(label);
  return at == std::string::npos ? 0 : std::strtoull(text.c_str() + at + label.size(), nullptr, 10);
}

}  // namespace gatherd::os
