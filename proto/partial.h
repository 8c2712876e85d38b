#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gatherd/shape.h"
#include "proto/reader.h"
#include "proto/reducers.h"
#include "proto/writer.h"

namespace gatherd::proto {

__extension__ using Int128 = __int128;

/// Where `sum`, `min` and `max` keep their value. Folding two domains gives the later one.
enum class Domain : std::uint8_t { boolean, integer, real };

/// A sum of squares or, where float64 cannot hold that, its root with a minus sign.
using Squares = double;

/// The running state of one number.
struct Cell {
  /// The total weight or the count of what went in; for `rate`, the seconds. 0 means no data.
  double weight = 0;
  /// In the real domain: the extreme, or the sum (weighted for `mean`, `Squares` for `norm`).
  double value = 0;
  /// What rounding has lost from the sum.
  double residue = 0;
  /// In the other domains. Wide, so that only a final result can overflow.
  Int128 integer = 0;
};

/// All but `nonfinite` and `nonfinite_kinds` describe the finite elements.
struct Moments {
  static constexpr std::uint8_t has_nan = 1;
  static constexpr std::uint8_t has_infinity = 2;
  static constexpr std::uint8_t has_negative_infinity = 4;

  std::uint64_t count = 0;
  std::uint64_t nonfinite = 0;
  double mean = 0;
  Squares squared_deviations = 0;
  double min = 0;
  double max = 0;
  /// Travels only under `layer`.
  std::uint8_t nonfinite_kinds = 0;
};

/// One cell per element, for `elementwise`.
struct Grid {
  std::vector<std::int64_t> extents;
  std::vector<Cell> cells;

  [[nodiscard]] Shape shape() const;
};

/// How many finite elements round to each bfloat16. A *bin* numbers those values in rising order.
struct Sketch {
  static constexpr std::uint16_t bin_of_zero = 0x8000;
  static constexpr std::uint16_t lowest_bin = bin_of_zero - 0x7F7F;
  static constexpr std::uint16_t highest_bin = bin_of_zero + 0x7F7F;

  struct Entry {
    std::uint16_t bin;
    std::uint64_t count;

    friend bool operator==(const Entry&, const Entry&) = default;
  };

  /// In rising order, and none with a count of 0.
  std::vector<Entry> entries{};
  std::uint64_t nonfinite = 0;
  /// Exact, and 0 if there are no entries.
  double min = 0;
  double max = 0;

  friend bool operator==(const Sketch&, const Sketch&) = default;
};

/// Sums over the elements, each scrambled and multiplied by a number for its position.
struct Checksum {
  std::uint64_t bytes = 0;
  std::uint64_t of_low_words = 0;
  std::uint64_t of_high_words = 0;
  /// With no multiplier, for the one position in 2^32 whose multiplier is 0.
  std::uint32_t plain = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of the comparison for a pointer.
  friend auto operator<=>(const Checksum&, const Checksum&) = default;
};

/// One tensor of a `norm` whose rank does not know which others hold a copy of it.
struct Content {
  /// Equal for equal tensors. The lowest bit says that all its elements are equal.
  std::uint64_t fingerprint = 0;
  Squares squares = 0;

  [[nodiscard]] bool is_constant() const { return (fingerprint & 1U) != 0; }
};

using Contents = std::vector<Content>;

struct Text {
  std::string text;
};

/// A key that was named with no value and no reducer.
struct Absent {};

/// A key whose values could not be reduced, and why.
struct Spoiled {
  std::string reason;
};

/// Which part of a distributed tensor a partial is of. Ranks that report the same `layout` and
/// `shard` hold copies, and count once together.
struct Share {
  /// For `shards`: the ranks of the layout hold copies where their partials are equal.
  static constexpr std::uint32_t unknown = 0;

  /// Names the mesh and which of its axes are split. 0 for a value that is not distributed.
  std::uint64_t layout = 0;
  std::uint32_t shard = 0;
  std::uint32_t shards = 1;
  /// How many shards are addends of the same elements, and how many the elements are the mean of.
  std::uint32_t summed = 1;
  std::uint32_t averaged = 1;

  // NOLINTNEXTLINE(modernize-use-nullptr)
  friend auto operator<=>(const Share&, const Share&) = default;
};

/// The share that `Contents` have.
inline constexpr Share by_content{.layout = 2, .shards = Share::unknown};

/// Says that a rank may read the same tensors again, and that only the last reading counts.
struct Reading {
  /// Stands for the tensors. 0 if no later reading replaces this one.
  std::uint32_t source = 0;
  std::uint32_t number = 0;

  friend bool operator==(const Reading&, const Reading&) = default;
};

/// Some values of one key, reduced as far as they can be without the other ranks'.
struct Partial {
  using State =
      std::variant<Absent, Cell, Moments, Grid, Spoiled, Sketch, Checksum, Text, Contents>;

  Reducer reducer = Reducer::mean;
  Domain domain = Domain::real;
  std::uint32_t replicas = 1;
  State state{};
  Then then = Then::nothing;
  /// For `layer`: a bit for each of its statistics that is left out.
  std::uint8_t omitted = 0;
  /// For `quantiles`, in rising order.
  std::vector<double> q{};
  Share share{};
  Reading reading{};
  /// For `rate`: when its seconds ended, since the Unix epoch. 0 if that is not known.
  double end_time = 0;

  [[nodiscard]] const ReducerSpec& spec() const { return spec_of(reducer); }
};

/// The state of no value. That of a checksum or a text is `Absent`.
Partial::State empty_state(Fold fold);

enum class PartialForm : std::uint8_t {
  absent,
  single,
  cell,
  moments,
  grid,
  spoiled,
  sketch,
  checksum,
  text,
  /// The options and the share, before a partial of another form.
  qualified,
  contents,
  /// The reading and the end time, before a partial of another form.
  stamped,
};

inline constexpr std::size_t single_bytes = 2 + sizeof(double);
inline constexpr Reducer last_single = Reducer::max;

inline bool starts_with_single(std::string_view bytes) {
  return bytes.size() >= single_bytes && bytes[0] == static_cast<char>(PartialForm::single) &&
         static_cast<Reducer>(bytes[1]) <= last_single;
}

/// The short form of one real number under `mean`, `sum`, `min` or `max`.
inline void put_single(char* bytes, Reducer reducer, double value) {
  bytes[0] = static_cast<char>(PartialForm::single);
  bytes[1] = static_cast<char>(reducer);
  std::memcpy(bytes + 2, &value, sizeof(value));
}

inline void write_single(Writer& out, Reducer reducer, double value) {
  put_single(out.extend(single_bytes), reducer, value);
}

/// A text and a single, with one check for room.
inline void write_named_single(Writer& out, std::string_view name, Reducer reducer, double value) {
  const auto size = static_cast<std::uint32_t>(name.size());
  char* bytes = out.extend(sizeof(size) + size + single_bytes);
  std::memcpy(bytes, &size, sizeof(size));
  name.copy(bytes + sizeof(size), size);
  put_single(bytes + sizeof(size) + size, reducer, value);
}

void write_partial(Writer& out, const Partial& partial);
Partial read_partial(Reader& in);

/// The memory of its state and options beyond `sizeof(Partial)`, and more than they add on the
/// wire.
std::size_t heap_bytes(const Partial& partial);

/// Checks one partial as `read_partial` does, and returns its bytes.
inline std::string_view skip_partial(Reader& in) {
  const std::string_view start = in.rest();
  if (starts_with_single(start)) return in.raw(single_bytes);
  read_partial(in);
  return start.substr(0, start.size() - in.rest().size());
}

/// Whether bytes from `skip_partial` hold a `rate` that has no end time yet.
bool is_rate(std::string_view encoded);

}  // namespace gatherd::proto
