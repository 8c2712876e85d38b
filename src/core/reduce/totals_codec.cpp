// How totals travel from a relay to its parent, with no digit lost.
#include "base/overloaded.h"
#include "core/reduce/totals.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

using CellTotals = std::vector<CellTotal>;

enum CellTotalPart : std::uint8_t { integer_part = 1, extreme_part = 2, overflow_part = 4 };

}  // namespace

void LongSum::write(proto::Writer& out) const {
  LongSum carried = *this;
  carried.carry();
  out.put<std::int32_t>(carried.lowest_);
  out.count(carried.digits_.size());
  for (const std::int64_t digit : carried.digits_) out.put<std::int64_t>(digit);
}

void LongSum::read(proto::Reader& in) {
  // The squares of float64 numbers reach 68 places either way.
  constexpr int farthest_place = 80;
  lowest_ = in.get<std::int32_t>();
  digits_.resize(in.count(sizeof(std::int64_t), std::size_t{2} * farthest_place));
  bool is_sound = lowest_ >= -farthest_place && lowest_ + std::ssize(digits_) <= farthest_place;
  for (std::int64_t& digit : digits_) {
    digit = in.get<std::int64_t>();
    is_sound = is_sound && digit <= UINT32_MAX && digit >= -std::int64_t{UINT32_MAX};
  }
  if (!is_sound) throw Malformed("an exact sum is out of range");
}

void ExactSum::write(proto::Writer& out) const {
  out.put<double>(high_);
  out.put<double>(low_);
  out.put<bool>(spilled_ != nullptr);
  if (!spilled_) return;
  out.put<double>(spilled_->nonfinite);
  spilled_->finite.write(out);
}

void ExactSum::read(proto::Reader& in) {
  add(in.get<double>());
  add(in.get<double>());
  if (!in.flag()) return;
  spill(in.get<double>());
  LongSum finite;
  finite.read(in);
  spilled_->finite.add(finite);
}

void CellTotal::write(proto::Writer& out) const {
  out.put<std::uint8_t>((has_integer_ ? integer_part : 0) | (has_extreme_ ? extreme_part : 0) |
                        (has_overflowed_ ? overflow_part : 0));
  weight_.write(out);
  sum_.write(out);
  if (has_integer_) out.put<Int128>(integer_);
  if (has_extreme_) out.put<double>(extreme_);
}

void CellTotal::read(proto::Reader& in) {
  const auto parts = in.choice<std::uint8_t>(integer_part | extreme_part | overflow_part, "flag");
  has_integer_ = (parts & integer_part) != 0;
  has_extreme_ = (parts & extreme_part) != 0;
  has_overflowed_ = (parts & overflow_part) != 0;
  weight_.read(in);
  sum_.read(in);
  if (has_integer_) integer_ = saturated(in.get<Int128>());
  if (has_extreme_) extreme_ = in.get<double>();
}

void MomentsTotal::write(proto::Writer& out) const {
  sum_.write(out);
  squares_.write(out);
  for (const std::uint64_t count : {rest_.count, rest_.nonfinite}) out.put<std::uint64_t>(count);
  for (const double x : {rest_.mean, rest_.squared_deviations, rest_.min, rest_.max})
    out.put<double>(x);
  out.put<std::uint8_t>(rest_.nonfinite_kinds);
}

void MomentsTotal::read(proto::Reader& in) {
  sum_.read(in);
  squares_.read(in);
  rest_ = {in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.get<double>(),
           in.get<double>(),        in.get<double>(),        in.get<double>(),
           in.get<std::uint8_t>()};
}

void Total::write(proto::Writer& out) const {
  out.put<std::uint8_t>(static_cast<std::uint8_t>(state_.index()));
  out.put<Fold>(how_);
  out.put<Domain>(domain_);
  std::visit(Overloaded{[](std::monostate) {},
                        [&](const CellTotals& totals) {
                          out.count(totals.size());
                          for (const CellTotal& total : totals) total.write(out);
                        },
                        [&](const proto::Sketch& total) {
                          write_partial(out, {.reducer = Reducer::histogram, .state = total});
                        },
                        [&](const auto& total) { total.write(out); }},
             state_);
}

void Total::read(proto::Reader& in) {
  const auto kind = in.choice<std::uint8_t>(4, "kind of total");
  how_ = in.choice(Fold::sketch, "fold");
  domain_ = in.choice(Domain::real, "domain");
  if (kind != 0 &&
      (kind <= 2 ? !keeps_cell(how_) : how_ != (kind == 3 ? Fold::moments : Fold::sketch)))
    throw Malformed("a total is not of its fold");
  if (kind == 1) state_.emplace<1>().read(in);
  if (kind == 3) state_.emplace<3>().read(in);
  if (kind == 2) {
    constexpr std::size_t least_cell_bytes = 35;
    for (CellTotal& total :
         state_.emplace<2>(in.count(least_cell_bytes, limits::elementwise_cells)))
      total.read(in);
  }
  if (kind == 4) {
    Partial sketch = read_partial(in);
    if (!std::holds_alternative<proto::Sketch>(sketch.state))
      throw Malformed("a total lacks its sketch");
    state_ = std::get<proto::Sketch>(std::move(sketch.state));
  }
}

void KeyTotals::write(proto::Writer& out) const {
  plain_.write(out);
  out.count(others_.size());
  for (const auto& [kind, total] : others_) {
    out.put<proto::Share>(kind.first);
    out.put<std::uint32_t>(kind.second);
    total.write(out);
  }
}

void KeyTotals::read(proto::Reader& in) {
  plain_.read(in);
  for (std::size_t left = in.count(sizeof(proto::Share)); left > 0; --left) {
    const Kind kind{in.get<proto::Share>(), in.get<std::uint32_t>()};
    Total total;
    total.read(in);
    others_[kind] = std::move(total);
  }
}

}  // namespace gatherd::core
