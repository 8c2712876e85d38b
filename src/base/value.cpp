#include "gatherd/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/overloaded.h"
#include "base/text.h"
#include "gatherd/error.h"

namespace gatherd {

Dict::Dict(std::initializer_list<Item> items) : items_(items) {}

void Dict::append(Value key, Value value) { items_.emplace_back(std::move(key), std::move(value)); }
void Dict::reserve(std::size_t count) { items_.reserve(count); }

const Value* Dict::find(const Value& key) const {
  for (const auto& [candidate, value] : items_) {
    if (candidate == key) return &value;
  }
  return nullptr;
}

const Value& Dict::at(const Value& key) const {
  const Value* value = find(key);
  if (value == nullptr) throw InvalidArgument(fmt::format("there is no key {}", to_string(key)));
  return *value;
}

double Value::number() const {
  if (const auto* flag = get_if<bool>()) return *flag ? 1 : 0;
  if (const auto* integer = get_if<std::int64_t>()) return static_cast<double>(*integer);
  return as<double>();
}

const Value& Value::at(const Value& key) const { return as<Dict>().at(key); }

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, 10> names = {
      "None", "bool", "int", "float", "str", "bytes", "list", "tuple", "dict", "array"};
  return names[held_.index()];
}

void Value::require_int64(std::uint64_t number) {
  if (number > static_cast<std::uint64_t>(std::numeric_limits<std::int64_t>::max())) {
    throw InvalidArgument(fmt::format("{} does not fit in a 64-bit signed integer", number));
  }
}

void Value::throw_wrong_type(std::string_view wanted) const {
  throw InvalidArgument(fmt::format("the value's type is {}, not {}", type_name(), wanted));
}

bool operator==(const Value& a, const Value& b) {
  if (a.is<Array>() && b.is<Array>()) return a.as<Array>() == b.as<Array>();
  return a.held_ == b.held_;
}

bool operator==(const Tuple& a, const Tuple& b) { return a.items == b.items; }

bool operator==(const Dict& a, const Dict& b) { return std::ranges::equal(a, b); }

namespace {

std::string joined(const List& items) {
  std::string text;
  for (const Value& item : items) text += (text.empty() ? "" : ", ") + to_string(item);
  return text;
}

std::string joined(const Dict& dict) {
  std::string text;
  for (const auto& [key, value] : dict) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", to_string(key), to_string(value));
  }
  return text;
}

}  // namespace

std::string to_string(const Value& value) {
  return value.visit(Overloaded{
      [](None) { return std::string("None"); },
      [](bool flag) { return std::string(flag ? "True" : "False"); },
      [](std::int64_t number) { return fmt::format("{}", number); },
      [](double number) { return fmt::format("{}", number); },
      [](const std::string& text) { return quote(text); },
      [](const Bytes& bytes) { return "b" + quote(bytes.view()); },
      [](const List& list) { return fmt::format("[{}]", joined(list)); },
      [](const Tuple& tuple) { return fmt::format("({})", joined(tuple.items)); },
      [](const Dict& dict) { return fmt::format("{{{}}}", joined(dict)); },
      [](const Array& array) {
        const bool opaque = array.dtype == DType::opaque;
        return (opaque ? printable(array.opaque_type) : std::string(name_of(array.dtype))) +
               to_string(array.shape);
      },
  });
}

}  // namespace gatherd
