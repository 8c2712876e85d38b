#pragma once

#include <map>
#include <variant>

#include "core/reduce/exact_sum.h"
#include "core/reduce/fold.h"

/// Totals that come out the same, bit for bit, in whatever order and grouping their parts are
/// added. Each `read` fills one that is new, and throws `Malformed`.
namespace gatherd::core {

/// Whether a total can take it. If not, it has a meaning only with the rest of its rank's values.
inline bool is_summable(const Partial& partial) {
  const proto::ReducerSpec& spec = partial.spec();
  return !spec.needs_each_rank() && spec.fold != Fold::checksum && spec.fold != Fold::text &&
         partial.share.shards != proto::Share::unknown && partial.reading.source == 0 &&
         !std::holds_alternative<proto::Absent>(partial.state) &&
         !std::holds_alternative<proto::Spoiled>(partial.state);
}

/// For partials that agree. Of summable ones the first is enough, since a total has their numbers.
inline void fold_unless_summable(Partial& into, Partial&& next) {
  if (!is_summable(into)) fold(into, std::move(next));
}

class CellTotal {
 public:
  void add(const Cell& cell, Fold how, Domain domain) {
    if (cell.weight == 0) return;
    weight_.add(cell.weight);
    if (domain != Domain::real || how == Fold::least || how == Fold::greatest)
      return add_other(cell, how, domain);
    how == Fold::squares ? sum_.add_squares(cell.value) : sum_.add(cell.value);
    if (cell.residue != 0 && is_finite(cell.value)) sum_.add(cell.residue);
  }
  void add(const CellTotal& other, Fold how);

  /// `domain` is the widest of those that were added.
  [[nodiscard]] Cell cell(Fold how, Domain domain) const;
  [[nodiscard]] std::size_t heap_bytes() const { return weight_.heap_bytes() + sum_.heap_bytes(); }
  void write(proto::Writer& out) const;
  void read(proto::Reader& in);

 private:
  void add_other(const Cell& cell, Fold how, Domain domain);
  void add_integer(Int128 integer, Fold how);
  void add_extreme(double real, Fold how);

  Int128 integer_ = 0;
  ExactSum weight_;
  ExactSum sum_;
  double extreme_ = 0;
  bool has_integer_ = false;
  bool has_extreme_ = false;
  bool has_overflowed_ = false;
};

/// Keeps the sum of the elements and of their squares. Being exact, they can cancel at no cost.
class MomentsTotal {
 public:
  void add(const Moments& moments);
  void add(const MomentsTotal& other);

  [[nodiscard]] Moments moments() const;
  [[nodiscard]] std::size_t heap_bytes() const { return sum_.heap_bytes() + squares_.heap_bytes(); }
  void write(proto::Writer& out) const;
  void read(proto::Reader& in);

 private:
  void add_to_rest(const Moments& moments);

  LongSum sum_;
  LongSum squares_;
  /// Its mean and deviations are 0, or the sum of those that have overflowed on a rank.
  Moments rest_;
};

/// Of summable partials that agree. If they do not, the key has no result, and this is not asked.
class Total {
 public:
  void add(const Partial& partial);
  void add(const Total& other);

  /// Replaces the state of a partial that agrees with those added, if any were.
  void put_into(Partial& partial) const;
  [[nodiscard]] std::size_t heap_bytes() const;
  void write(proto::Writer& out) const;
  void read(proto::Reader& in);

 private:
  /// Null if the total is of another kind.
  template <class State>
  State* as(Fold how);

  std::variant<std::monostate, CellTotal, std::vector<CellTotal>, MomentsTotal, proto::Sketch>
      state_;
  Fold how_ = Fold::total;
  Domain domain_ = Domain::boolean;
};

/// One key's totals: one for each layout of shards, and for each number of replicas.
class KeyTotals {
 public:
  /// `partial` must be summable.
  void add(const Partial& partial) { total_for(kind_of(partial)).add(partial); }
  /// The same, and returns by how much its memory has grown.
  std::ptrdiff_t add_and_measure(const Partial& partial);
  void add(const KeyTotals& other);
  [[nodiscard]] std::size_t heap_bytes() const;

  /// As `Total::put_into`, from the total of the partial's layout and replicas.
  void put_into(Partial& partial) const;
  void write(proto::Writer& out) const;
  void read(proto::Reader& in);

 private:
  using Kind = std::pair<proto::Share, std::uint32_t>;

  static constexpr std::size_t node_bytes = sizeof(Kind) + sizeof(Total) + 48;

  static Kind kind_of(const Partial& partial) {
    Kind kind{partial.share, partial.replicas};
    kind.first.shard = 0;
    return kind;
  }
  static bool is_plain(const Kind& kind) { return kind.first.layout == 0 && kind.second == 1; }
  Total& total_for(const Kind& kind) { return is_plain(kind) ? plain_ : others_[kind]; }

  Total plain_;
  std::map<Kind, Total> others_;
};

}  // namespace gatherd::core
