#include <fmt/format.h>

#include "base/json.h"
#include "base/malformed.h"

namespace gatherd {
namespace {

[[noreturn]] void throw_wanted(std::string_view key, std::string_view wanted) {
  throw Malformed(fmt::format("\"{}\" must be {}", key, wanted));
}

}  // namespace

JsonFields::JsonFields(const Value& object) : object_(object.get_if<Dict>()) {
  if (object_ == nullptr) throw Malformed("a JSON object was expected");
}

template <class T>
const T& JsonFields::member_or_empty(std::string_view key, std::string_view wanted) const {
  static const T& empty = *new T{};  // Never destroyed: threads may still parse during exit.
  if (!has(key)) return empty;
  const T* member = object_->at(key).get_if<T>();
  if (member == nullptr) throw_wanted(key, wanted);
  return *member;
}

bool JsonFields::has(std::string_view key) const {
  const Value* member = object_->find(key);
  return member != nullptr && !member->is<None>();
}

std::int64_t JsonFields::integer(std::string_view key, std::int64_t min, std::int64_t max) const {
  const auto* number = has(key) ? object_->at(key).get_if<std::int64_t>() : nullptr;
  if (number == nullptr || *number < min || *number > max) {
    throw_wanted(key, max == INT64_MAX ? fmt::format("an integer, {} or more", min)
                                       : fmt::format("an integer from {} to {}", min, max));
  }
  return *number;
}

double JsonFields::number(std::string_view key) const {
  const Value* member = object_->find(key);
  if (member == nullptr || !(member->is<double>() || member->is<std::int64_t>())) {
    throw_wanted(key, "a number");
  }
  return member->number();
}

bool JsonFields::flag(std::string_view key) const {
  return member_or_empty<bool>(key, "true or false");
}

std::string JsonFields::text(std::string_view key, std::size_t max_bytes) const {
  const auto& text = member_or_empty<std::string>(key, "a string");
  if (text.size() > max_bytes) throw_wanted(key, fmt::format("at most {} bytes", max_bytes));
  return text;
}

const List& JsonFields::list(std::string_view key) const {
  return member_or_empty<List>(key, "a list");
}

const Dict& JsonFields::dict(std::string_view key) const {
  return member_or_empty<Dict>(key, "an object");
}

}  // namespace gatherd
