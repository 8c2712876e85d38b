// Random tensors through the SIMD kernels and the simulated grid, against a plain walk over their
// elements. Each lies in an allocation of exactly its size, so that ASan sees any stray read.
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "core/reduce/checksum.h"
#include "core/reduce/element.h"
#include "core/reduce/finish.h"
#include "os/process.h"
#include "tensor/cpu/reduce.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/gpu_fixture.h"

namespace gatherd::test {
namespace {

using proto::Partial;
using proto::Reducer;
using Random = std::mt19937_64;

constexpr std::array all_reducers = {Reducer::mean, Reducer::sum,   Reducer::min,
                                     Reducer::max,  Reducer::norm,  Reducer::stats,
                                     Reducer::rate, Reducer::layer, Reducer::histogram};

DType dtype_numbered(std::uint64_t number) {
  const auto dtype = static_cast<DType>(number % 15);
  return dtype == DType::opaque ? DType::f8_e5m2 : dtype;
}

/// GATHERD_SEEDS can lower it, for builds that run slowly.
std::uint64_t seed_count(std::uint64_t usual) {
  const auto chosen = os::variable("GATHERD_SEEDS");
  return chosen ? std::min<std::uint64_t>(usual, std::stoull(*chosen)) : usual;
}

struct Tensor {
  std::vector<char> memory;
  TensorView view;
  /// In row-major order. A long double holds any 64-bit integer.
  std::vector<long double> elements;
};

template <class T>
T element_from(double value, Random& random, bool full_range) {
  if constexpr (std::is_same_v<T, core::Half>) {
    return core::to_half(value);
  } else if constexpr (std::is_same_v<T, core::BrainHalf>) {
    return core::to_brain_half(value);
  } else if constexpr (std::is_same_v<T, core::Quarter52>) {
    return {static_cast<std::uint8_t>(core::to_half(value).bits >> 8U)};
  } else if constexpr (std::is_same_v<T, core::Quarter43>) {
    const unsigned half = core::to_half(std::clamp(value, -448.0, 448.0) / 256).bits;
    return {static_cast<std::uint8_t>(
        std::isnan(value) ? 0x7FU : ((half >> 8U) & 0x80U) | ((half >> 7U) & 0x7FU))};
  } else if constexpr (std::is_same_v<T, core::Flag>) {
    return {static_cast<std::uint8_t>(value == 0 ? 0 : random() % 3)};
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(full_range ? random() : static_cast<std::uint64_t>(std::fabs(value)));
  } else {
    return static_cast<T>(value);
  }
}

/// Axes in any order, with gaps, reversed or broadcast.
Shape random_strides(const Shape& shape, Random& random) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const bool dense = random() % 2 == 0;
  if (!dense) std::shuffle(order.begin(), order.end(), random);
  Shape strides = shape;
  std::int64_t span = 1;
  for (const std::size_t axis : order) {
    const std::int64_t factor = dense ? 1 : std::array{1, 1, 1, -1, 2, 0}[random() % 6];
    strides[axis] = span * factor;
    span *= std::max<std::int64_t>(1, shape[axis] * std::abs(factor));
  }
  return strides;
}

Tensor random_tensor(const Shape& shape, DType dtype, bool is_value, Random& random) {
  Tensor tensor{.memory = {},
                .view = {.dtype = dtype, .shape = shape, .strides = random_strides(shape, random)},
                .elements = {}};
  std::vector<std::int64_t> offsets = {0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const std::int64_t outer : std::exchange(offsets, {})) {
      for (std::int64_t i = 0; i < shape[axis]; ++i)
        offsets.push_back(outer + (i * tensor.view.strides[axis]));
    }
  }
  const auto [lowest, highest] = std::ranges::minmax(offsets);
  const auto origin = static_cast<std::int64_t>(random() % 2 == 0 ? 0 : random() % 16) - lowest;
  const bool with_nonfinite = is_value && is_floating(dtype) && random() % 4 == 0;
  core::with_type(dtype, [&]<class T>(T) {
    std::vector<T> stored(static_cast<std::size_t>(origin + highest + 1));
    for (T& element : stored) {
      const double value = is_value ? std::ldexp(static_cast<double>(random() % 2001) - 900,
                                                 -static_cast<int>(random() % 24))
                                    : static_cast<double>(random() % 3);
      const bool odd = with_nonfinite && random() % stored.size() < 2;
      element =
          element_from<T>(odd ? std::array{HUGE_VAL, -HUGE_VAL, std::nan("")}[random() % 3] : value,
                          random, is_value);
    }
    const auto* bytes = reinterpret_cast<const char*>(stored.data());
    tensor.memory.assign(bytes, bytes + (stored.size() * sizeof(T)));
    tensor.view.data = tensor.memory.data() + (origin * std::int64_t{sizeof(T)});
    for (const std::int64_t offset : offsets) {
      tensor.elements.push_back(
          static_cast<long double>(core::widen(stored[static_cast<std::size_t>(origin + offset)])));
    }
  });
  return tensor;
}

struct Case {
  Tensor value;
  std::optional<Tensor> weight;
  std::optional<Tensor> where;

  explicit Case(std::uint64_t seed) {
    Random random(seed);
    const auto any_dtype = [&] { return dtype_numbered(random()); };
    Shape shape;
    for (auto axes = random() % 4; axes > 0; --axes)
      shape.push_back(static_cast<std::int64_t>(1 + (random() % 9)));
    if (seed % 2 == 0) shape.push_back(static_cast<std::int64_t>(1 + (random() % 400)));
    if (seed % 16 == 0) shape = {40'000 + (random() % 100'000)};
    value = random_tensor(shape, dtype_numbered(seed), true, random);
    if (random() % 3 == 0) where = random_tensor(shape, any_dtype(), false, random);
    if (random() % 3 == 0) weight = random_tensor(shape, any_dtype(), false, random);
  }

  [[nodiscard]] tensor::Operands operands(Reducer reducer) const {
    return {&value.view, weight && reducer == Reducer::mean ? &weight->view : nullptr,
            where ? &where->view : nullptr};
  }

  /// The selected elements, each as often as its weight.
  [[nodiscard]] std::vector<long double> selected(Reducer reducer) const {
    std::vector<long double> chosen;
    for (std::size_t i = 0; i < value.elements.size(); ++i) {
      const auto times =
          static_cast<std::size_t>(weight && reducer == Reducer::mean ? weight->elements[i] : 1);
      if (!where || where->elements[i] != 0) chosen.insert(chosen.end(), times, value.elements[i]);
    }
    return chosen;
  }
};

bool is_close(double result, long double exact, long double scale) {
  if (!std::isfinite(exact)) return std::isnan(exact) ? std::isnan(result) : result == exact;
  return std::fabs(result - exact) <= 1e-13L * scale;
}

void check_stats(const proto::Moments& moments, std::vector<long double> elements) {
  CHECK(moments.nonfinite ==
        std::erase_if(elements, [](long double x) { return !std::isfinite(x); }));
  REQUIRE(moments.count == elements.size());
  if (elements.empty()) return;
  const auto [low, high] = std::ranges::minmax(elements);
  const auto count = static_cast<long double>(elements.size());
  const long double mean = std::accumulate(elements.begin(), elements.end(), 0.0L) / count;
  long double deviations = 0;
  for (const long double x : elements) deviations += (x - mean) * (x - mean);
  const long double scale = std::max(-low, high);
  CHECK(is_close(moments.mean, mean, scale));
  CHECK(is_close(std::sqrt(moments.squared_deviations / static_cast<double>(count)),
                 std::sqrt(deviations / count), 10 * scale));
  CHECK((moments.min == static_cast<double>(low) && moments.max == static_cast<double>(high)));
}

void check_sketch(const proto::Sketch& sketch, std::vector<long double> elements) {
  proto::Sketch expected{
      .nonfinite = std::erase_if(elements, [](long double x) { return !std::isfinite(x); })};
  std::map<int, std::uint64_t> counts;
  for (const long double x : elements) {
    const double rounded =
        static_cast<float>(std::min(std::fabs(static_cast<double>(x)), 0x1.FEp127));
    ++counts[0x8000 + ((x < 0 ? -1 : 1) * core::to_brain_half(rounded).bits)];
  }
  for (const auto& [bin, count] : counts)
    expected.entries.push_back({static_cast<std::uint16_t>(bin), count});
  if (!elements.empty()) {
    expected.min = static_cast<double>(std::ranges::min(elements));
    expected.max = static_cast<double>(std::ranges::max(elements));
  }
  CHECK((sketch == expected));
}

/// By the definition, one element at a time.
proto::Checksum checksum_of(const TensorView& view, std::uint32_t position) {
  std::vector<char> dense(static_cast<std::size_t>(view.shape.element_count().value_or(0)) *
                          size_of(view.dtype));
  tensor::pack_on_cpu(view, dense.data());
  proto::Checksum checksum{.bytes = dense.size()};
  core::with_bits(view.dtype, [&]<class T>(T) {
    for (std::size_t at = 0; at < dense.size(); at += sizeof(T))
      core::add_to_checksum(checksum, core::load<T>(&dense[at]), position++);
  });
  return checksum;
}

/// So that positions wrap around within a tensor.
constexpr std::uint32_t far_position = UINT32_MAX - 100;

void check(const Partial& partial, const std::vector<long double>& elements) {
  if (const auto* sketch = std::get_if<proto::Sketch>(&partial.state))
    return check_sketch(*sketch, elements);
  if (const auto* moments = std::get_if<proto::Moments>(&partial.state)) {
    unsigned kinds = 0;
    for (const long double x : elements)
      kinds |= std::isfinite(x) ? 0U : core::kind_of_nonfinite(x);
    if (partial.reducer == Reducer::layer) CHECK(moments->nonfinite_kinds == kinds);
    return check_stats(*moments, elements);
  }
  const auto& cell = std::get<proto::Cell>(partial.state);
  REQUIRE((cell.weight > 0) == !elements.empty());
  if (elements.empty()) return;
  long double exact = std::accumulate(elements.begin(), elements.end(), 0.0L);
  long double scale = std::accumulate(elements.begin(), elements.end(), 0.0L,
                                      [](auto sum, auto x) { return sum + std::fabs(x); });
  if (partial.reducer == Reducer::mean || partial.spec().needs_each_rank()) {
    exact /= static_cast<long double>(elements.size());
    scale /= static_cast<long double>(elements.size());
  } else if (partial.reducer == Reducer::norm) {
    scale = exact =
        std::sqrt(std::inner_product(elements.begin(), elements.end(), elements.begin(), 0.0L));
  } else if (partial.reducer == Reducer::min || partial.reducer == Reducer::max) {
    exact =
        partial.reducer == Reducer::min ? std::ranges::min(elements) : std::ranges::max(elements);
    if (std::ranges::any_of(elements, [](long double x) { return std::isnan(x); })) exact = NAN;
    scale = 0;
  }
  if (partial.domain == proto::Domain::real) {
    CHECK(is_close(core::real_result(cell, partial.reducer), exact, scale));
  } else if (partial.reducer == Reducer::sum) {
    proto::Int128 sum = 0;
    for (const long double x : elements) sum += static_cast<proto::Int128>(x);
    CHECK((cell.integer == sum));
  } else {
    CHECK((static_cast<long double>(cell.integer) == exact));
  }
}

TEST_CASE("the SIMD kernels of every instruction set agree with exact arithmetic") {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (std::uint64_t seed = 0; seed < seed_count(260); ++seed) {
      const Case tensors(seed);
      for (const Reducer reducer : all_reducers) {
        INFO(hwy::TargetName(target) << ", seed " << seed << ", " << name_of(reducer));
        check(tensor::reduce_on_cpu(reducer, tensors.operands(reducer)), tensors.selected(reducer));
      }
      const TensorView& view = tensors.value.view;
      CHECK((std::get<proto::Checksum>(
                 tensor::reduce_on_cpu(Reducer::same, {&view}, far_position).state) ==
             checksum_of(view, far_position)));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("the GPU kernels, on a simulated grid, agree with exact arithmetic") {
  const Gpu gpu;
  auto& queue = tensor::gpu::queue_for(0);
  for (std::uint64_t seed = 0; seed < seed_count(520); ++seed) {
    Case tensors(seed);
    const Partial on_host =
        tensor::elementwise_on_cpu(Reducer::mean, tensors.operands(Reducer::mean));
    tensors.value.view.device = cuda(0);
    // A single element may stay on the host, and travels as a constant.
    if (tensors.weight && tensors.value.elements.size() > 1) tensors.weight->view.device = cuda(0);
    if (tensors.where) tensors.where->view.device = cuda(0);
    const auto call = queue.new_call(nullptr);
    for (const Reducer reducer : all_reducers)
      call->add_reduction("k", {.reducer = reducer}, tensors.operands(reducer));
    call->add_reduction("k", {.reducer = Reducer::same}, {&tensors.value.view}, far_position);
    call->add_elementwise("k", {}, tensors.operands(Reducer::mean));
    queue.submit(call, {});
    queue.wait(*call, [] {});

    proto::Reader results(call->values());
    for (const Reducer reducer : all_reducers) {
      INFO("seed " << seed << ", " << name_of(reducer));
      results.trusted_text();
      check(proto::read_partial(results), tensors.selected(reducer));
    }
    proto::Writer expected;
    expected.text("k");
    proto::write_partial(expected, {.reducer = Reducer::same,
                                    .state = checksum_of(tensors.value.view, far_position)});
    expected.text("k");
    proto::write_partial(expected, on_host);
    CHECK((results.rest() == expected.view()));
  }
}

/// A dense run of floats that float32 arithmetic finds hard, with or without a mask of bytes.
Case hard_case(std::uint64_t seed) {
  Random random(seed);
  const DType dtype = std::array{DType::f32, DType::bf16, DType::f16, DType::f32}[seed % 4];
  const std::int64_t count = 20'000 + static_cast<std::int64_t>(random() % 60'000);
  const double scale =
      std::ldexp(1.0, dtype == DType::f16 ? static_cast<int>(random() % 20) - 12
                                          : static_cast<int>(random() % 250) - 130);
  std::normal_distribution<double> normal;
  const auto element = [&]() -> double {
    switch (seed / 4 % 6) {
      case 0:
        return normal(random);
      case 1:
        return 3 + (normal(random) * (dtype == DType::f32 ? 1e-6 : 1e-2));
      case 2:
        return random() % 16 == 0 ? 1.9 : 1e-7 * std::fabs(normal(random));
      case 3:
        return random() % 5000 == 0 ? 1.01 : 1;
      case 4:
        return random() % 50 == 0 ? normal(random) : 0;
      default:
        return random() % 3000 == 0 ? std::array{HUGE_VAL, std::nan("")}[random() % 2]
                                    : std::exp(-9 * std::fabs(normal(random)));
    }
  };
  const auto dense = [&](DType type, auto next) {
    Tensor tensor{std::vector<char>(static_cast<std::size_t>(count) * size_of(type)),
                  {.dtype = type, .shape = {count}, .device = cuda(0)},
                  {}};
    tensor.view.data = tensor.memory.data();
    core::with_type(type, [&]<class T>(T) {
      for (T& stored :
           std::span(reinterpret_cast<T*>(tensor.memory.data()), static_cast<std::size_t>(count))) {
        stored = element_from<T>(next(), random, false);
        tensor.elements.push_back(static_cast<long double>(core::widen(stored)));
      }
    });
    return tensor;
  };
  Case tensors(1);
  tensors.value = dense(dtype, [&] { return scale * element(); });
  tensors.weight = tensors.where = std::nullopt;
  const std::uint64_t percent = std::array<std::uint64_t, 3>{0, 70, 1}[seed / 24 % 3];
  if (percent > 0)
    tensors.where = dense(DType::u8, [&] {
      return random() % 100 < percent ? static_cast<double>(1U << (random() % 8)) : 0;
    });
  return tensors;
}

TEST_CASE("the GPU's float32 batches keep the accuracy of float64, also under a mask") {
  const Gpu gpu;
  auto& queue = tensor::gpu::queue_for(0);
  for (std::uint64_t seed = 0; seed < seed_count(216); ++seed) {
    const Case tensors = hard_case(seed);
    const auto call = queue.new_call(nullptr);
    for (const Reducer reducer : all_reducers)
      call->add_reduction("k", {.reducer = reducer}, tensors.operands(reducer));
    queue.submit(call, {});
    queue.wait(*call, [] {});
    proto::Reader results(call->values());
    for (const Reducer reducer : all_reducers) {
      INFO("seed " << seed << ", " << name_of(reducer));
      results.trusted_text();
      check(proto::read_partial(results), tensors.selected(reducer));
    }
  }
}

TEST_CASE("tiles and offsets are right beyond 2^32 elements") {
  using namespace tensor::gpu;
  const char element = 0;
  const TensorView view{.data = &element,
                        .dtype = DType::u8,
                        .shape = {3, 5'000'000'001},
                        .strides = {6'000'000'000, 1},
                        .device = cuda(0)};
  const tensor::Layout layout = tensor::layout_of({&view}, tensor::Order::fastest);
  CHECK(tensor::offsets_of(layout.axes.data(), layout.axis_count, layout.count - 1)[0] ==
        17'000'000'000);
  Plan plan;
  plan.begin_output(Reducer::sum, proto::Domain::integer);
  plan.add_reduction({&view});
  plan.finish();
  std::vector<State> host((plan.host_bytes() / sizeof(State)) + 1);
  const Launch launch = plan.write_table(reinterpret_cast<char*>(host.data()), nullptr);
  const auto task = core::load<Task>(launch.host);
  CHECK(launch.tile_count <= 4096);
  CHECK(launch.tile_count == (layout.count + task.tile_elements - 1) / task.tile_elements);
}

}  // namespace
}  // namespace gatherd::test
