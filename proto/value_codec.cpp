#include "proto/value_codec.h"

#include <fmt/format.h>

#include "base/overloaded.h"
#include "base/storage.h"
#include "base/text.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {
namespace {

enum class Tag : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  text,
  bytes,
  list,
  tuple,
  dict,
  array
};

constexpr std::size_t opaque_type_bytes = 32;

std::string too_deep() {
  return fmt::format("an object is nested more than {} deep", limits::object_depth);
}

/// Empty if the array is sound.
std::string flaw_of(const Array& array) {
  if (array.dtype > DType::opaque) {
    return fmt::format("an array of {} cannot be sent; convert it to float32",
                       name_of(array.dtype));
  }
  const auto count = array.shape.element_count();
  std::uint64_t size = 0;
  if (!count || array.item_size() == 0 || array.opaque_type.size() > opaque_type_bytes ||
      __builtin_mul_overflow(static_cast<std::uint64_t>(*count), array.item_size(), &size) ||
      size != array.data.size()) {
    return fmt::format("an array {} cannot hold {} bytes", to_string(array), array.data.size());
  }
  if (array.kind == ArrayKind::numpy_scalar && !array.shape.empty()) {
    return fmt::format("a scalar cannot have the shape {}", to_string(array.shape));
  }
  return {};
}

/// Counts what a `Writer` would write, so that a large payload is allocated once.
struct Measurer {
  std::size_t size = 0;

  template <class T>
  void put(std::type_identity_t<T> /*value*/) {
    size += sizeof(T);
  }
  void count(std::size_t /*count*/) { size += 4; }
  void text(std::string_view text) { size += 4 + text.size(); }
  void blob(std::string_view bytes) { size += 8 + bytes.size(); }
  void shape(const Shape& shape) { size += 4 + (8 * shape.size()); }
};

template <class Out>
void write_array(Out& out, const Array& array) {
  if (const std::string flaw = flaw_of(array); !flaw.empty()) throw InvalidArgument(flaw);
  out.template put<ArrayKind>(array.kind);
  out.template put<DType>(array.dtype);
  if (array.dtype == DType::opaque) {
    out.text(array.opaque_type);
    out.template put<std::uint32_t>(array.opaque_size);
  }
  out.shape(array.shape);
  out.blob(array.data.view());
}

template <class Out>
void write(Out& out, const Value& value, std::size_t depth);

template <class Out>
void write(Out& out, const Dict& dict, std::size_t depth) {
  out.template put<Tag>(Tag::dict);
  out.count(dict.size());
  for (const auto& [key, item] : dict) {
    write(out, key, depth + 1);
    write(out, item, depth + 1);
  }
}

template <class Out>
void write(Out& out, const Value& value, std::size_t depth) {
  if (depth > limits::object_depth) throw InvalidArgument(too_deep());
  const auto tag = [&](Tag code) { out.template put<Tag>(code); };
  const auto sequence = [&](Tag code, const List& items) {
    tag(code);
    out.count(items.size());
    for (const Value& item : items) write(out, item, depth + 1);
  };
  value.visit(Overloaded{
      [&](None) { tag(Tag::none); },
      [&](bool flag) {
        tag(Tag::boolean);
        out.template put<bool>(flag);
      },
      [&](std::int64_t number) {
        tag(Tag::integer);
        out.template put<std::int64_t>(number);
      },
      [&](double number) {
        tag(Tag::real);
        out.template put<double>(number);
      },
      [&](const std::string& text) {
        if (text.size() > UINT32_MAX || !is_utf8(text)) {
          throw InvalidArgument(fmt::format("{} is not UTF-8 under 4 GiB", quote(text)));
        }
        tag(Tag::text);
        out.text(text);
      },
      [&](const Bytes& bytes) {
        tag(Tag::bytes);
        out.blob(bytes.view());
      },
      [&](const List& list) { sequence(Tag::list, list); },
      [&](const Tuple& tuple) { sequence(Tag::tuple, tuple.items); },
      [&](const Dict& dict) { write(out, dict, depth); },
      [&](const Array& array) {
        tag(Tag::array);
        write_array(out, array);
      },
  });
}

class ValueDecoder {
 public:
  ValueDecoder(const Bytes& encoded, Arrays arrays)
      : encoded_(encoded), in_(encoded.view()), arrays_(arrays) {}

  Value whole() {
    Value result = value(0);
    in_.expect_end();
    return result;
  }

 private:
  // Nested counts can each claim the whole input, so only small ones are believed in advance.
  static constexpr std::size_t most_reserved = 4096;

  Value value(std::size_t depth) {
    if (depth > limits::object_depth) throw Malformed(too_deep());
    switch (in_.choice(Tag::array, "object type")) {
      case Tag::none:
        return none;
      case Tag::boolean:
        return in_.flag();
      case Tag::integer:
        return in_.get<std::int64_t>();
      case Tag::real:
        return in_.get<double>();
      case Tag::text:
        return in_.text(UINT32_MAX);
      case Tag::bytes:
        return kept(in_.blob());
      case Tag::list:
        return items(depth);
      case Tag::tuple:
        return Tuple{items(depth)};
      case Tag::dict:
        return dict(depth);
      case Tag::array:
        break;
    }
    return array();
  }

  List items(std::size_t depth) {
    List list;
    const std::size_t count = in_.count(1);
    list.reserve(std::min(count, most_reserved));
    for (std::size_t i = 0; i < count; ++i) list.push_back(value(depth + 1));
    return list;
  }

  Dict dict(std::size_t depth) {
    Dict dict;
    const std::size_t count = in_.count(2);
    dict.reserve(std::min(count, most_reserved));
    for (std::size_t i = 0; i < count; ++i) {
      Value key = value(depth + 1);
      dict.append(std::move(key), value(depth + 1));
    }
    return dict;
  }

  Array array() {
    Array array;
    array.kind = in_.choice(ArrayKind::torch, "array kind");
    array.dtype = in_.choice(DType::opaque, "element type");
    if (array.dtype == DType::opaque) {
      array.opaque_type = in_.text(opaque_type_bytes);
      array.opaque_size = in_.get<std::uint32_t>();
    }
    array.shape = in_.shape();
    array.data = kept(in_.blob());
    if (const std::string flaw = flaw_of(array); !flaw.empty()) throw Malformed(flaw);
    return array;
  }

  [[nodiscard]] Bytes kept(std::string_view bytes) const {
    return arrays_ == Arrays::share ? encoded_.share(bytes) : copy_of(bytes);
  }

  const Bytes& encoded_;
  Reader in_;
  Arrays arrays_;
};

template <class Object>
void measure_and_write(Writer& out, const Object& object) {
  Measurer measurer;
  write(measurer, object, 0);
  out.reserve(out.size() + measurer.size);
  write(out, object, 0);
}

}  // namespace

void write_dict(Writer& out, const Dict& dict) { measure_and_write(out, dict); }

Bytes encode_dict(const Dict& dict) {
  Writer out;
  measure_and_write(out, dict);
  return std::move(out).finish();
}

Array decode_array(const Bytes& encoded) {
  if (!encoded.view().starts_with(static_cast<char>(Tag::array))) {
    throw Malformed("the object is not an array");
  }
  return decode_value(encoded, Arrays::share).as<Array>();
}

Bytes encode_value(const Value& value) {
  Writer out;
  measure_and_write(out, value);
  return std::move(out).finish();
}

Value decode_value(const Bytes& encoded, Arrays arrays) {
  return ValueDecoder(encoded, arrays).whole();
}

Bytes encode_metrics_info(const MetricsInfo& info) {
  Writer out;
  out.put<std::int64_t>(info.num_batches);
  measure_and_write(out, info.metrics);
  return std::move(out).finish();
}

MetricsInfo decode_metrics_info(const Bytes& encoded) {
  Reader in(encoded.view());
  const auto num_batches = in.get<std::int64_t>();
  const Value metrics = decode_value(encoded.share(in.rest()));
  if (!metrics.is<Dict>()) throw Malformed("the metrics of a MetricsInfo are not a dict");
  return {.metrics = metrics.as<Dict>(), .num_batches = num_batches};
}

}  // namespace gatherd::proto
