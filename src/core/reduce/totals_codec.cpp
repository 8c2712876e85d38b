// How totals travel and are merged, with no digit lost.
#include "base/overloaded.h"
#include "core/reduce/totals.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

enum CellTotalPart : std::uint8_t { integer_part = 1, extreme_part = 2, overflow_part = 4 };

template <class State>
State read_state(proto::Reader& in) {
  Partial partial = read_partial(in);
  if (!std::holds_alternative<State>(partial.state)) throw Malformed("a total is not of its fold");
  return std::get<State>(std::move(partial.state));
}

}  // namespace

void LongSum::encode(proto::Writer& out) const {
  LongSum carried = *this;
  carried.carry();
  out.put<std::int32_t>(carried.lowest_);
  out.count(carried.digits_.size());
  for (const std::int64_t digit : carried.digits_) out.put<std::int64_t>(digit);
}

void LongSum::merge(proto::Reader& in) {
  // The squares of float64 numbers reach 68 digits either way.
  constexpr int farthest = 80;
  LongSum other;
  other.lowest_ = in.get<std::int32_t>();
  other.digits_.resize(in.count(sizeof(std::int64_t), std::size_t{2} * farthest));
  bool is_sound =
      other.lowest_ >= -farthest && other.lowest_ + std::ssize(other.digits_) <= farthest;
  for (std::int64_t& digit : other.digits_) {
    digit = in.get<std::int64_t>();
    is_sound = is_sound && digit <= UINT32_MAX && digit >= -std::int64_t{UINT32_MAX};
  }
  if (!is_sound) throw Malformed("an exact sum is out of range");
  add(other);
}

void ExactSum::encode(proto::Writer& out) const {
  out.put<double>(high_);
  out.put<double>(low_);
  out.put<bool>(spilled_ != nullptr);
  if (!spilled_) return;
  out.put<double>(spilled_->nonfinite);
  spilled_->finite.encode(out);
}

void ExactSum::merge(proto::Reader& in) {
  add(in.get<double>());
  add(in.get<double>());
  if (!in.flag()) return;
  spill(in.get<double>());
  spilled_->finite.merge(in);
}

void CellTotal::encode(proto::Writer& out) const {
  out.put<std::uint8_t>((has_integer_ ? integer_part : 0) | (has_extreme_ ? extreme_part : 0) |
                        (has_overflowed_ ? overflow_part : 0));
  weight_.encode(out);
  sum_.encode(out);
  if (has_integer_) out.put<Int128>(integer_);
  if (has_extreme_) out.put<double>(extreme_);
}

[[gnu::flatten]] void CellTotal::merge(proto::Reader& in, Fold how) {
  const auto parts = in.choice<std::uint8_t>(integer_part | extreme_part | overflow_part, "flag");
  weight_.merge(in);
  sum_.merge(in);
  if ((parts & integer_part) != 0) add_integer(saturated(in.get<Int128>()), how);
  if ((parts & extreme_part) != 0) add_extreme(in.get<double>(), how);
  if ((parts & overflow_part) != 0) has_overflowed_ = true;
}

void MomentsTotal::encode(proto::Writer& out) const {
  sum_.encode(out);
  squares_.encode(out);
  write_partial(out, {.reducer = Reducer::layer, .state = rest_});
}

void MomentsTotal::merge(proto::Reader& in) {
  sum_.merge(in);
  squares_.merge(in);
  add_to_rest(read_state<Moments>(in));
}

void Total::encode(proto::Writer& out) const {
  out.put<bool>(!std::holds_alternative<std::monostate>(state_));
  if (std::holds_alternative<std::monostate>(state_)) return;
  out.put<Fold>(how_);
  out.put<Domain>(domain_);
  out.put<bool>(std::holds_alternative<CellTotals>(state_));
  std::visit(Overloaded{[](std::monostate) {},
                        [&](const CellTotals& totals) {
                          out.count(totals.size());
                          for (const CellTotal& total : totals) total.encode(out);
                        },
                        [&](const proto::Sketch& total) {
                          write_partial(out, {.reducer = Reducer::histogram, .state = total});
                        },
                        [&](const auto& total) { total.encode(out); }},
             state_);
}

void Total::merge(proto::Reader& in) {
  constexpr std::size_t least_cell_bytes = 35;
  if (!in.flag()) return;
  const Fold how = in.choice(Fold::sketch, "fold");
  domain_ = std::max(domain_, in.choice(Domain::real, "domain"));
  const bool is_grid = in.flag();
  if (how == Fold::moments) return as<MomentsTotal>(how).merge(in);
  if (how == Fold::sketch) return add_sketch(read_state<proto::Sketch>(in));
  if (!is_grid) return as<CellTotal>(how).merge(in, how);
  for (CellTotal& total : as_grid(how, in.count(least_cell_bytes, limits::elementwise_cells)))
    total.merge(in, how);
}

void KeyTotals::encode(proto::Writer& out) const {
  plain_.encode(out);
  out.count(others_.size());
  for (const auto& [kind, total] : others_) {
    out.put<proto::Share>(kind.first);
    out.put<std::uint32_t>(kind.second);
    total.encode(out);
  }
}

std::ptrdiff_t KeyTotals::merge(proto::Reader& in) {
  const auto merge_total = [&](Total& total) { total.merge(in); };
  std::ptrdiff_t growth = change({{}, 1}, merge_total);
  for (std::size_t left = in.count(sizeof(proto::Share)); left > 0; --left)
    growth += change({in.get<proto::Share>(), in.get<std::uint32_t>()}, merge_total);
  return growth;
}

}  // namespace gatherd::core
