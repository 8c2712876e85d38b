#include "tensor/cpu/reduce.h"

#include <algorithm>
#include <cstring>

#include "core/reduce/checksum.h"
#include "core/reduce/fold.h"
#include "tensor/cpu/runs.h"
#include "tensor/cpu/sketch_counter.h"

namespace gatherd::tensor {
namespace {

using DTypes = std::array<DType, operand_count>;

double real_at(const char* address, DType dtype) {
  return core::with_type(
      dtype, [&]<class T>(T) { return static_cast<double>(core::widen(core::load<T>(address))); });
}

core::Int128 integer_at(const char* address, DType dtype) {
  return core::with_type(dtype, [&]<class T>(T) -> core::Int128 {
    if constexpr (core::is_exact<T>) return +core::widen(core::load<T>(address));
    return 0;
  });
}

/// The cell of one element, which has no data if it is masked out.
Cell cell_at(const Pointers& at, const DTypes& dtypes, Reducer reducer, Domain domain) {
  const auto real_or_one = [&](Operand operand) {
    return at[operand] == nullptr ? 1.0 : real_at(at[operand], dtypes[operand]);
  };
  if (real_or_one(where_operand) == 0) return {};
  if (domain != Domain::real) {
    return {.weight = 1, .integer = integer_at(at[value_operand], dtypes[value_operand])};
  }
  const double weight = real_or_one(weight_operand);
  if (!core::is_valid_weight(weight)) throw InvalidData(bad_weight_text);
  return core::cell_of(reducer, real_or_one(value_operand), weight);
}

/// Adds the squares of a dense run again, one by one, if their quick sum has left its range.
Cell in_range(const Cell& quick, const simd::Run& run) {
  if (run.dtype != DType::f64 || core::is_in_range(quick.value) || core::is_nan(quick.value))
    return quick;
  Cell cell;
  for (std::size_t i = 0; i < run.length; ++i) {
    const auto x = core::load<double>(run.first + (i * sizeof(double)));
    if (x != 0) core::fold(cell, core::cell_of(Reducer::norm, x), Fold::squares, Domain::real);
  }
  cell.weight = quick.weight;
  return cell;
}

/// Folds runs of elements into one result. Dense floats go to the kernels as they lie; anything
/// else is first widened into a small buffer, leaving out what is masked.
class RunFolder {
 public:
  static constexpr std::size_t buffer_size = 1024;

  RunFolder(Reducer reducer, Domain domain, const Layout& layout)
      : reducer_(reducer), how_(spec_of(reducer).fold), domain_(domain), layout_(layout) {}

  [[nodiscard]] bool reads_in_place() const {
    const DType dtype = layout_.dtype[value_operand];
    return layout_.base[weight_operand] == nullptr && layout_.base[where_operand] == nullptr &&
           (domain_ != Domain::real ||
            (is_wide_float(dtype) && layout_.axes[0].extent >= 256 &&
             layout_.axes[0].strides[value_operand] == static_cast<std::int64_t>(size_of(dtype))));
  }

  void add(const Pointers& at, std::size_t length) {
    const simd::Run values = run_of(at, value_operand, length);
    if (domain_ != Domain::real) {
      const bool masked = at[where_operand] != nullptr;
      if (masked) simd::widen(run_of(at, where_operand, length), mask_.data());
      fold(simd::exact(how_, values, masked ? mask_.data() : nullptr));
    } else if (reads_in_place()) {
      add_dense(values);
    } else {
      if (buffered_ + length > buffer_size) empty_buffer();
      simd::widen(values, values_.data() + buffered_);
      buffered_ += keep_selected(at, length);
    }
  }

  proto::Partial finish() {
    empty_buffer();
    proto::Partial partial{.reducer = reducer_, .domain = domain_, .state = cell_};
    if (how_ == Fold::moments) partial.state = moments_;
    if (how_ == Fold::sketch) partial.state = sketch_.finish();
    return partial;
  }

 private:
  [[nodiscard]] simd::Run run_of(const Pointers& at, Operand operand, std::size_t length) const {
    return {at[operand], layout_.dtype[operand], length, layout_.axes[0].strides[operand]};
  }

  void fold(const Cell& cell) { core::fold(cell_, cell, how_, domain_); }

  /// Closes the gaps that the mask and zero weights leave among the newest `length` values.
  std::size_t keep_selected(const Pointers& at, std::size_t length) {
    const bool weighted = at[weight_operand] != nullptr;
    const bool masked = at[where_operand] != nullptr;
    if (!weighted && !masked) return length;
    double* values = values_.data() + buffered_;
    double* weights = weights_.data() + buffered_;
    if (weighted) simd::widen(run_of(at, weight_operand, length), weights);
    if (masked) simd::widen(run_of(at, where_operand, length), mask_.data());
    std::size_t kept = 0;
    for (std::size_t i = 0; i < length; ++i) {
      values[kept] = values[i];
      if (weighted) weights[kept] = weights[i];
      kept += static_cast<std::size_t>(!masked || mask_[i] != 0) &
              static_cast<std::size_t>(!weighted || weights[i] != 0);
    }
    if (weighted && !std::all_of(weights, weights + kept, core::is_valid_weight)) {
      throw InvalidData(bad_weight_text);
    }
    return kept;
  }

  void empty_buffer() {
    const std::size_t length = std::exchange(buffered_, 0);
    if (length == 0) return;
    if (layout_.base[weight_operand] != nullptr) {
      fold(simd::weighted_total(values_.data(), weights_.data(), length));
    } else {
      add_dense({reinterpret_cast<const char*>(values_.data()), DType::f64, length, 8});
    }
  }

  void add_dense(const simd::Run& run) {
    switch (how_) {
      case Fold::total:
        return fold(simd::total(run, false));
      case Fold::squares:
        return fold(in_range(simd::total(run, true), run));
      case Fold::least:
      case Fold::greatest:
      case Fold::moments:
        return add_moments(run);
      case Fold::sketch:
        return sketch_.add(run);
      case Fold::checksum:
      case Fold::text:
        break;
    }
  }

  void add_moments(const simd::Run& run) {
    if (const auto moments = simd::moments(run)) {
      core::fold(moments_, *moments);
      fold({.weight = 1, .value = how_ == Fold::least ? moments->min : moments->max});
      return;
    }
    for (std::size_t i = 0; i < run.length; ++i) {
      const double x = real_at(run.first + (i * size_of(run.dtype)), run.dtype);
      core::fold(moments_, core::moments_of(x));
      fold({.weight = 1, .value = x});
    }
  }

  Reducer reducer_;
  Fold how_;
  Domain domain_;
  const Layout& layout_;
  Cell cell_;
  Moments moments_;
  SketchCounter sketch_;
  std::size_t buffered_ = 0;
  // Left uninitialised: clearing them would cost more than reducing a small tensor.
  std::array<double, buffer_size> values_;
  std::array<double, buffer_size> weights_;
  std::array<double, buffer_size> mask_;
};

proto::Partial reduce_one_element(Reducer reducer, Domain domain, const Operands& operands) {
  Pointers at{};
  DTypes dtypes{};
  for (std::size_t operand = 0; operand < operand_count; ++operand) {
    if (const TensorView* view = operands.all()[operand]) {
      at[operand] = static_cast<const char*>(view->data);
      dtypes[operand] = view->dtype;
    }
  }
  return {.reducer = reducer, .domain = domain, .state = cell_at(at, dtypes, reducer, domain)};
}

Checksum checksum_of(const TensorView& view, std::uint64_t position) {
  const Layout layout = layout_of({.value = &view}, Order::row_major);
  Checksum checksum;
  for_each_run(layout, simd::longest_run, [&](const Pointers& at, std::size_t length) {
    const simd::Run run{at[value_operand], view.dtype, length,
                        layout.axes[0].strides[value_operand]};
    core::fold(checksum, simd::checksum(run, static_cast<std::uint32_t>(position)));
    position += length;
  });
  return checksum;
}

}  // namespace

proto::Partial reduce_on_cpu(Reducer reducer, const Operands& operands, std::uint64_t position) {
  const Domain domain = domain_of(reducer, operands.value->dtype);
  const Fold how = spec_of(reducer).fold;
  if (how == Fold::checksum)
    return {.reducer = reducer, .state = checksum_of(*operands.value, position)};
  if (proto::keeps_cell(how) && operands.value->shape.element_count() == 1) {
    return reduce_one_element(reducer, domain, operands);
  }
  const Layout layout = layout_of(operands, Order::fastest);
  RunFolder folder(reducer, domain, layout);
  for_each_run(layout, folder.reads_in_place() ? simd::longest_run : RunFolder::buffer_size,
               [&](const Pointers& at, std::size_t length) { folder.add(at, length); });
  return folder.finish();
}

PrintedSquares printed_squares_on_cpu(const Operands& operands) {
  const Layout layout = layout_of(operands, Order::fastest);
  const DType dtype = operands.value->dtype;
  const ByteOffsets& strides = layout.axes[0].strides;
  const bool is_dense = operands.where == nullptr && is_wide_float(dtype) &&
                        strides[value_operand] == static_cast<std::int64_t>(size_of(dtype));
  PrintedSquares all;
  if (!is_dense) all.cell = std::get<Cell>(reduce_on_cpu(Reducer::norm, operands).state);
  std::uint32_t position = 0;
  for_each_run(layout, simd::longest_run, [&](const Pointers& at, std::size_t length) {
    if (is_dense) {
      const simd::Run run{at[value_operand], dtype, length, strides[value_operand]};
      const auto [cell, print] = simd::printed_squares(run, position);
      core::fold(all, {in_range(cell, run), print});
      position += static_cast<std::uint32_t>(length);
      return;
    }
    core::with_bits(dtype, [&]<class T>(T) {
      for (std::int64_t i = 0; i < static_cast<std::int64_t>(length); ++i, ++position) {
        if (operands.where != nullptr &&
            real_at(at[where_operand] + (i * strides[where_operand]), operands.where->dtype) == 0)
          continue;
        core::add_to_fingerprint(
            all.print, core::load<T>(at[value_operand] + (i * strides[value_operand])), position);
      }
    });
  });
  return all;
}

proto::Partial elementwise_on_cpu(Reducer reducer, const Operands& operands) {
  const Domain domain = domain_of(reducer, operands.value->dtype);
  const Layout layout = layout_of(operands, Order::row_major);
  const Shape& shape = operands.value->shape;
  proto::Grid grid{.extents = {shape.begin(), shape.end()}, .cells = {}};
  grid.cells.reserve(static_cast<std::size_t>(layout.count));
  for_each_run(layout, 1, [&](const Pointers& at, std::size_t /*length*/) {
    grid.cells.push_back(cell_at(at, layout.dtype, reducer, domain));
  });
  return {.reducer = reducer, .domain = domain, .state = std::move(grid)};
}

void pack_on_cpu(const TensorView& view, char* out) {
  const Layout layout = layout_of({.value = &view}, Order::row_major);
  const std::size_t size = size_of(view.dtype);
  const bool dense = layout.axes[0].strides[value_operand] == static_cast<std::int64_t>(size);
  for_each_run(
      layout, dense ? layout.axes[0].extent : 1, [&](const Pointers& at, std::size_t length) {
        std::memcpy(std::exchange(out, out + (length * size)), at[value_operand], length * size);
      });
}

}  // namespace gatherd::tensor
