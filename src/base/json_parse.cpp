#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/malformed.h"
#include "base/text.h"

namespace gatherd {
namespace {

using Json = nlohmann::json;

/// Builds a `Value` from the parser's events, so that depth is checked before anything recurses.
class ValueBuilder final : public Json::json_sax_t {
 public:
  explicit ValueBuilder(std::size_t max_depth) : max_depth_(max_depth) {}

  Value take() { return std::move(result_); }

  bool null() override { return add(none); }
  bool boolean(bool flag) override { return add(flag); }
  bool number_integer(std::int64_t number) override { return add(number); }
  bool string(std::string& text) override { return add(std::move(text)); }
  bool key(std::string& text) override { return add(std::move(text)); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close()); }

  bool number_unsigned(std::uint64_t number) override {
    if (number > static_cast<std::uint64_t>(INT64_MAX)) throw_too_wide(std::to_string(number));
    return add(number);
  }

  bool number_float(double number, const std::string& spelling) override {
    if (spelling.find_first_not_of("-0123456789") == std::string::npos) throw_too_wide(spelling);
    return add(number);
  }

  bool end_object() override {
    List items = close();
    Dict dict;
    dict.reserve(items.size() / 2);
    for (std::size_t i = 0; i < items.size(); i += 2) {
      dict.append(std::move(items[i]), std::move(items[i + 1]));
    }
    return add(std::move(dict));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    const std::string_view without_error_id = what.substr(what.find("] ") + 2);
    throw Malformed(clip(printable(without_error_id), 300));
  }

 private:
  [[noreturn]] static void throw_too_wide(const std::string& spelling) {
    throw Malformed(fmt::format("the integer {} does not fit in 64 bits", clip(spelling, 40)));
  }

  bool add(Value value) {
    if (open_.empty()) {
      result_ = std::move(value);
    } else {
      open_.back().push_back(std::move(value));
    }
    return true;
  }

  bool open() {
    if (open_.size() == max_depth_) {
      throw Malformed(fmt::format("the JSON is nested more than {} deep", max_depth_));
    }
    open_.emplace_back();
    return true;
  }

  List close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::size_t max_depth_;
  std::vector<List> open_;
  Value result_;
};

}  // namespace

Value parse_json(std::string_view text, const JsonOptions& options) {
  // The parser would take a NUL for the end of its input, and accept what came before.
  if (text.find('\0') != std::string_view::npos) {
    throw Malformed("the text has a NUL byte; JSON must be saved as UTF-8, not UTF-16");
  }
  ValueBuilder builder(options.max_depth);
  Json::sax_parse(text, &builder, Json::input_format_t::json, true, options.allow_comments);
  return builder.take();
}

}  // namespace gatherd
