#include "core/reduce/array_fold.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/reduce/element.h"
#include "core/reduce/finish.h"

namespace gatherd::core {
namespace {

constexpr std::size_t block_size = 256;

template <class T>
void store(char* address, T element) {
  std::memcpy(address, &element, sizeof(T));
}

void store_real(char* address, DType dtype, double value) {
  if (dtype == DType::f64) store(address, value);
  if (dtype == DType::f32) store(address, static_cast<float>(value));
  if (dtype == DType::f16) store(address, to_half(value));
  if (dtype == DType::bf16) store(address, to_brain_half(value));
}

bool store_integer(char* address, DType dtype, Int128 value) {
  return with_type(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      store(address, static_cast<T>(value));
      return value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
    } else {
      store(address, value != 0);
      return true;
    }
  });
}

void fold_block(std::span<Cell> cells, const char* input, DType dtype, Reducer op, Domain domain) {
  const Fold how = spec_of(op).fold;
  with_type(dtype, [&]<class T>(T) {
    for (Cell& cell : cells) {
      const auto x = widen(load<T>(std::exchange(input, input + sizeof(T))));
      Cell next{.weight = 1, .value = static_cast<double>(x)};
      if constexpr (is_exact<T>) next.integer = +x;
      fold(cell, next, how, domain);
    }
  });
}

}  // namespace

std::optional<Reducer> array_op_named(std::string_view name) {
  const auto op = proto::reducer_named(name);
  return op && spec_of(*op).options.has(proto::Option::elementwise) ? op : std::nullopt;
}

DType folded_dtype(DType input, Reducer op) {
  if (op == Reducer::mean && !is_floating(input)) return DType::f64;
  return op == Reducer::sum && input == DType::boolean ? DType::i64 : input;
}

bool fold_elements(std::span<const char* const> inputs, std::size_t count, DType dtype, Reducer op,
                   double divisor, char* out) {
  const DType result = folded_dtype(dtype, op);
  const Domain domain = is_floating(result) ? Domain::real : Domain::integer;
  std::vector<Cell> block;
  for (std::size_t first = 0; first < count; first += block_size) {
    block.assign(std::min(block_size, count - first), Cell{});
    for (const char* input : inputs) {
      fold_block(block, input + (first * size_of(dtype)), dtype, op, domain);
    }
    for (Cell& cell : block) {
      cell.weight = divisor;
      if (domain == Domain::real) {
        store_real(out, result, real_result(cell, op));
      } else if (!store_integer(out, result, cell.integer)) {
        return false;
      }
      out += size_of(result);
    }
  }
  return true;
}

}  // namespace gatherd::core
