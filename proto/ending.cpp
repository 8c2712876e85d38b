#include "proto/ending.h"

#include <algorithm>
#include <csignal>

#include "base/json.h"
#include "base/malformed.h"
#include "base/text.h"
#include "proto/messages.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {
namespace {

constexpr std::array<std::string_view, 4> origin_names = {"unsaid", "own", "peer", "stop"};
constexpr std::array<std::string_view, 5> activity_names = {"other", "loader", "rendezvous",
                                                            "new_group", "keeps_the_gil"};

/// The first stands for a name that is absent, or of a later release.
template <class Enum>
Enum choice_named(std::string_view name, const auto& names) {
  const auto* found = std::ranges::find(names, name);
  return static_cast<Enum>(found == names.end() ? 0 : found - names.begin());
}

Dict side_error_to_dict(const SideError& error) {
  return {{"text", error.text},
          {"cause", cause_names[static_cast<std::size_t>(error.cause)]},
          {"age_ms", error.age.count()}};
}

std::optional<SideError> read_side_error(const JsonFields& place, std::string_view key) {
  if (!place.has(key)) return std::nullopt;
  const Value object = place.dict(key);
  const JsonFields fields(object);
  return SideError{clip(fields.text("text"), limits::name_bytes), cause_named(fields.text("cause")),
                   Milliseconds(fields.integer("age_ms", 0, longest_wait.count()))};
}

}  // namespace

Cause cause_named(std::string_view name) { return choice_named<Cause>(name, cause_names); }

ErrorFacts ErrorFacts::of_exit_status(int status) {
  // By the shell's convention, a program that handles a signal exits with 128 more.
  return of_signal(status - 128);
}

ErrorFacts ErrorFacts::of_signal(int signal) {
  const bool is_request = signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  return {.origin = is_request ? Origin::stop : Origin::unsaid};
}

Dict to_dict(const ErrorFacts& facts) {
  return {{"origin", origin_names[static_cast<std::size_t>(facts.origin)]},
          {"cause", cause_names[static_cast<std::size_t>(facts.cause)]},
          {"classes", List(facts.classes.begin(), facts.classes.end())}};
}

Dict to_dict(const Place& place) {
  Dict object{{"function", place.function},
              {"file", place.file},
              {"line", place.line},
              {"activity", activity_names[static_cast<std::size_t>(place.activity)]},
              {"has_process_group", place.has_process_group}};
  if (place.handled) object.append("handled", side_error_to_dict(*place.handled));
  if (place.of_thread) object.append("of_thread", side_error_to_dict(*place.of_thread));
  return object;
}

ErrorFacts read_error_facts(const Value& object) {
  const JsonFields fields(object);
  ErrorFacts facts{choice_named<ErrorFacts::Origin>(fields.text("origin"), origin_names),
                   cause_named(fields.text("cause"))};
  for (const Value& name : fields.list("classes")) {
    if (!name.is<std::string>()) throw Malformed("\"classes\" must hold strings");
    if (facts.classes.size() < limits::chained_errors)
      facts.classes.push_back(clip(name.as<std::string>(), limits::word_bytes));
  }
  return facts;
}

Place read_place(const Value& object) {
  const JsonFields fields(object);
  return {clip(fields.text("function"), limits::word_bytes),
          clip(fields.text("file"), 2 * limits::word_bytes),
          fields.has("line") ? fields.integer("line") : 0,
          choice_named<Place::Activity>(fields.text("activity"), activity_names),
          fields.flag("has_process_group"),
          read_side_error(fields, "handled"),
          read_side_error(fields, "of_thread")};
}

}  // namespace gatherd::proto
