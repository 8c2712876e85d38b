#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "gatherd/call_options.h"

/// What all parts of the module need of the interpreter.
namespace gatherd::python {

namespace nb = nanobind;

/// Releases the GIL for its lifetime.
class Unlocked {
 public:
  explicit Unlocked(bool release = true);
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_ = nullptr;
  PyThreadState* outer_state_ = nullptr;
};

/// Runs Python's signal handlers, and throws what they raise. For use under `Unlocked`.
void check_signals();

/// The package's modules of slow paths, which are imported on first use.
enum class Helpers : std::uint8_t { arrays, pieces, framework_reduce, ddp };

nb::object helper(Helpers module, const char* name);
inline nb::object array_helper(const char* name) { return helper(Helpers::arrays, name); }

/// Makes C++ errors surface as the classes of `gatherd._errors`.
void translate_errors();

/// Throws the `Error` that stands for the Python exception being handled. Others, such as
/// `KeyboardInterrupt`, pass unchanged.
[[noreturn]] void rethrow_as_error(const nb::python_error& error);

/// Such as "ValueError: what it says".
std::string describe(const nb::python_error& error);
std::string class_name(nb::handle object);

// These throw `UnsupportedType` or `InvalidArgument`, naming `what`.

/// Valid while `object` lives.
std::string_view text_of(nb::handle object, std::string_view what);
std::int64_t integer_of(nb::handle object, std::string_view what);
/// Also accepts any other number with a whole value.
std::int64_t step_of(nb::handle object);
std::optional<Rank> rank_of(nb::handle object, std::string_view what);
std::optional<Seconds> seconds_of(nb::handle object, std::string_view what);

/// Replaces bytes that are not UTF-8.
nb::str to_str(std::string_view text);

}  // namespace gatherd::python
