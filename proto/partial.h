#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gatherd/shape.h"
#include "proto/reader.h"
#include "proto/writer.h"

namespace gatherd::proto {

__extension__ using Int128 = __int128;

enum class Reducer : std::uint8_t { mean, sum, min, max, norm, stats, rate, timer };

/// Where `sum`, `min` and `max` keep their value. Folding two domains gives the later one.
enum class Domain : std::uint8_t { boolean, integer, real };

std::string_view name_of(Reducer reducer);

/// The running state of one number under any reducer but `stats`.
struct Cell {
  /// The total weight or the count of what went in; for `rate`, the seconds. 0 means no data.
  double weight = 0;
  /// In the real domain: the extreme, or the sum (weighted for `mean`, of squares for `norm`).
  double value = 0;
  /// What rounding has lost from the sum.
  double residue = 0;
  /// In the other domains. Wide, so that only a final result can overflow.
  Int128 integer = 0;
};

/// The running state of `stats`. All but `nonfinite` describe the finite elements.
struct Moments {
  std::uint64_t count = 0;
  std::uint64_t nonfinite = 0;
  double mean = 0;
  double squared_deviations = 0;
  double min = 0;
  double max = 0;
};

/// One cell per element, for `elementwise`.
struct Grid {
  std::vector<std::int64_t> extents;
  std::vector<Cell> cells;

  [[nodiscard]] Shape shape() const;
};

/// A key that was named with no value and no reducer.
struct Absent {};

/// A key whose values could not be reduced, and why.
struct Spoiled {
  std::string reason;
};

/// Some values of one key, reduced as far as they can be without the other ranks'.
struct Partial {
  Reducer reducer = Reducer::mean;
  Domain domain = Domain::real;
  std::uint32_t replicas = 1;
  std::variant<Absent, Cell, Moments, Grid, Spoiled> state{};
};

enum class PartialForm : std::uint8_t { absent, single, cell, moments, grid, spoiled };

/// The short form of one real number under `mean`, `sum`, `min` or `max`.
inline void write_single(Writer& out, Reducer reducer, double value) {
  char* bytes = out.extend(2 + sizeof(value));
  bytes[0] = static_cast<char>(PartialForm::single);
  bytes[1] = static_cast<char>(reducer);
  std::memcpy(bytes + 2, &value, sizeof(value));
}

void write_partial(Writer& out, const Partial& partial);
Partial read_partial(Reader& in);

/// Checks one partial as `read_partial` does, and returns its bytes.
std::string_view skip_partial(Reader& in);

/// Whether bytes from `skip_partial` hold a `rate`.
bool is_rate(std::string_view encoded);

}  // namespace gatherd::proto
