#pragma once

#include <map>
#include <variant>

#include "core/reduce/exact_sum.h"
#include "core/reduce/fold.h"

/// Totals that come out the same, bit for bit, in whatever order and grouping their parts are
/// added. Each `merge` adds a total that `encode` has written, and throws `Malformed`.
namespace gatherd::core {

/// Whether it can go into a total. If not, it has a meaning only with the rest of its rank's
/// values.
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
  void encode(proto::Writer& out) const;
  void merge(proto::Reader& in, Fold how);

  /// `domain` is the widest of those that were added.
  [[nodiscard]] Cell cell(Fold how, Domain domain) const;
  [[nodiscard]] std::size_t heap_bytes() const { return weight_.heap_bytes() + sum_.heap_bytes(); }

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
  void encode(proto::Writer& out) const;
  void merge(proto::Reader& in);

  [[nodiscard]] Moments moments() const;
  [[nodiscard]] std::size_t heap_bytes() const { return sum_.heap_bytes() + squares_.heap_bytes(); }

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
  /// Returns by how much the memory has grown.
  std::ptrdiff_t add_number(Fold how, double number) {
    auto& total = as<CellTotal>(how);
    const std::size_t before = total.heap_bytes();
    total.add({.weight = 1, .value = number}, how, Domain::real);
    domain_ = Domain::real;
    return static_cast<std::ptrdiff_t>(total.heap_bytes() - before);
  }
  void encode(proto::Writer& out) const;
  void merge(proto::Reader& in);

  /// Replaces the state of a partial that agrees with those added, if any were.
  void put_into(Partial& partial) const;
  [[nodiscard]] std::size_t heap_bytes() const;

 private:
  using CellTotals = std::vector<CellTotal>;

  /// The state, which starts anew if it was of another kind.
  template <class State>
  State& as(Fold how) {
    if (std::exchange(how_, how) != how || !std::holds_alternative<State>(state_))
      state_.emplace<State>();
    return std::get<State>(state_);
  }
  CellTotals& as_grid(Fold how, std::size_t cells);
  void add_sketch(const proto::Sketch& next);

  std::variant<std::monostate, CellTotal, CellTotals, MomentsTotal, proto::Sketch> state_;
  Fold how_ = Fold::total;
  Domain domain_ = Domain::boolean;
};

/// One key's totals: one for each layout of shards, and for each number of replicas.
class KeyTotals {
 public:
  /// `partial` must be summable. These three return by how much the memory has grown.
  std::ptrdiff_t add(const Partial& partial) {
    return change(kind_of(partial), [&](Total& total) { total.add(partial); });
  }
  std::ptrdiff_t add_number(Fold how, double number) { return plain_.add_number(how, number); }
  std::ptrdiff_t merge(proto::Reader& in);
  void encode(proto::Writer& out) const;

  /// As `Total::put_into`, from the total of the partial's layout and replicas.
  void put_into(Partial& partial) const;

 private:
  using Kind = std::pair<proto::Share, std::uint32_t>;

  static constexpr std::size_t node_bytes = sizeof(Kind) + sizeof(Total) + 48;

  static Kind kind_of(const Partial& partial) {
    Kind kind{partial.share, partial.replicas};
    kind.first.shard = 0;
    return kind;
  }
  static bool is_plain(const Kind& kind) { return kind.first.layout == 0 && kind.second == 1; }

  template <class Change>
  std::ptrdiff_t change(const Kind& kind, Change&& apply) {
    const std::size_t nodes = others_.size();
    Total& total = is_plain(kind) ? plain_ : others_[kind];
    const std::size_t before = total.heap_bytes() + (nodes * node_bytes);
    apply(total);
    return static_cast<std::ptrdiff_t>(total.heap_bytes() + (others_.size() * node_bytes) - before);
  }

  Total plain_;
  std::map<Kind, Total> others_;
};

}  // namespace gatherd::core
