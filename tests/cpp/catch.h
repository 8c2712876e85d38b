#pragma once

// One header for Catch2 versions 2 and 3.
#if GATHERD_CATCH_VERSION >= 3
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <string>

#include "gatherd/error.h"
#include "gatherd/value.h"

template <>
struct Catch::StringMaker<gatherd::Value> {
  static std::string convert(const gatherd::Value& value) { return to_string(value); }
};

/// The text of the `Kind` that `call` throws, or nothing if it throws none.
template <class Kind = gatherd::Error, class Call>
std::string error_text(Call call) {
  try {
    call();
  } catch (const Kind& error) {
    return error.what();
  }
  return {};
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
