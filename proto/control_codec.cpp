#include "proto/control_codec.h"

#include <charconv>

#include "base/overloaded.h"
#include "proto/codec.h"
#include "proto/json_members.h"

namespace gatherd::proto {
namespace {

constexpr TextLimit long_text{limits::text_bytes};
constexpr TextLimit quoted_word{limits::word_bytes, true};

constexpr std::array<std::string_view, 4> origin_names = {"unsaid", "own", "peer", "stop"};
constexpr std::array<std::string_view, 5> activity_names = {"other", "loader", "rendezvous",
                                                            "new_group", "keeps_the_gil"};

Value parse_control(std::string_view text, std::size_t max_depth = limits::control_depth) {
  if (text.size() > limits::control_bytes) {
    throw Malformed(fmt::format("a control message has {} bytes; the limit is {}", text.size(),
                                limits::control_bytes));
  }
  return parse_json(text, {.max_depth = max_depth});
}

/// gatherd's processes share formats that change between releases, so a job runs one release.
/// `if_absent` is the release of a sender that names none.
void release_member(JsonMembers& io, std::string_view if_absent = "0.1.0") {
  std::string release(io.reads() ? if_absent : GATHERD_VERSION);
  io("release", release, quoted_word);
  if (release == GATHERD_VERSION) return;
  throw WrongVersion(fmt::format("the message is from gatherd {}, and its receiver is gatherd {}",
                                 printable(release), GATHERD_VERSION));
}

void group_ids_member(JsonMembers& io, std::string_view key, std::vector<GroupId>& ids) {
  std::vector<std::string> texts(ids.size());
  std::ranges::transform(ids, texts.begin(), [](GroupId id) { return fmt::format("{:x}", id); });
  io.if_set(key, texts);
  if (!io.reads()) return;
  if (texts.size() > limits::groups_per_rank)
    throw Malformed(fmt::format("\"{}\" is too long", key));
  for (const std::string& hex : texts) {
    const char* end = hex.data() + hex.size();
    const auto [last, error] = std::from_chars(hex.data(), end, ids.emplace_back(), 16);
    if (error != std::errc() || last != end)
      throw Malformed(fmt::format("\"{}\" must hold hexadecimal strings", key));
  }
}

}  // namespace

// The writer and the reader find these by their arguments, and so not in an unnamed namespace.
// NOLINTBEGIN(misc-use-internal-linkage)
void members(JsonMembers& io, Process& process) {
  io("host", process.host);
  io("pid", process.pid);
  io("pid_space", process.pid_space);
  io("start_ticks", process.start_ticks);
}

void members(JsonMembers& io, ErrorFacts& facts) {
  io("origin", facts.origin, origin_names);
  io("cause", facts.cause, cause_names);
  io("classes", facts.classes);
  facts.classes.resize(std::min(facts.classes.size(), limits::chained_errors));
  for (std::string& name : facts.classes) name = clip(name, limits::word_bytes);
}

void members(JsonMembers& io, SideError& error) {
  io("text", error.text, TextLimit{.cuts = true});
  io("cause", error.cause, cause_names);
  io.required("age_ms", error.age);
}

void members(JsonMembers& io, Place& place) {
  io("function", place.function, quoted_word);
  io("file", place.file, TextLimit{2 * limits::word_bytes, true});
  io("line", place.line);
  io("activity", place.activity, activity_names);
  io("has_process_group", place.has_process_group);
  io.if_set("handled", place.handled);
  io.if_set("of_thread", place.of_thread);
}

void members(JsonMembers& io, Hello& hello) {
  io.if_set("passes", hello.tells_passes);
  io.if_set("knows_relays", hello.knows_relays);
  // A worker that is not gatherd's own has no release. Those of 0.1.0 always said both of these.
  release_member(io, hello.tells_passes && hello.knows_relays ? "0.1.0" : GATHERD_VERSION);
  io.if_set("guest", hello.guest);
  if (!hello.guest) {
    io.required("world_size", hello.world_size, 1, limits::world_size);
    io.required("rank", hello.rank, 0, hello.world_size - 1);
  }
  io("incarnation", hello.incarnation);
  io("job", hello.job);
  io("rank_source", hello.rank_source);
  members(io, hello.process);
  io.if_set("attempt", hello.attempt, 0, INT32_MAX);
  group_ids_member(io, "ended_groups", hello.ended_groups);
  io.if_set("on_lane", hello.is_on_lane);
  io.if_set("expects_relays", hello.expects_relays);
  io.if_set("age_ms", hello.age);
  io.if_set("program", hello.program);
  if (!io.reads()) return;
  if (hello.incarnation.empty()) throw Malformed("\"incarnation\" must not be empty");
  hello.program = read_program(JsonFields(Value(hello.program)));
  if (to_json(hello.program).size() > limits::program_bytes)
    throw Malformed("\"program\" is too large");
}

void members(JsonMembers& io, Welcome& welcome) {
  release_member(io);
  io.required("attempt", welcome.attempt, 0, INT32_MAX);
  io("chief_id", welcome.chief_id);
  io("dir", welcome.dir, long_text);
  io.required("heartbeat_timeout_ms", welcome.heartbeat_timeout, 1);
  io.required("patience_ms", welcome.patience);
  members(io, welcome.process);
  bool accepts_passes = true;
  io("passes", accepts_passes);
  io.if_set("key_sets", welcome.accepts_key_sets);
  io.if_set("lane", welcome.lane);
  io.if_set("last_auto_step", welcome.last_auto_step);
  io.if_set("machines", welcome.watches_machines);
}

void members(JsonMembers& io, Refusal& refusal) { io("reason", refusal.reason, long_text); }

void members(JsonMembers& /*io*/, Reintroduce& /*has none*/) {}

void members(JsonMembers& io, Notice& notice) { io("text", notice.text, long_text); }

void members(JsonMembers& io, Goodbye& goodbye) {
  io("error", goodbye.error, long_text);
  io.if_set("signal", goodbye.signal, TextLimit{limits::word_bytes});
  io("facts", goodbye.facts);
  io.if_set("place", goodbye.place);
  io("age_ms", goodbye.age);
}

void members(JsonMembers& io, Farewell& farewell) { io("chief_stops", farewell.chief_stops); }

void members(JsonMembers& io, Config& config) { io("config", config.values); }

void members(JsonMembers& io, RelayHello& hello) {
  release_member(io);
  io("host", hello.host);
  io.required("pid", hello.pid);
  io("address", hello.address);
  io("token", hello.token);
  io("stays", hello.stays);
}

void members(JsonMembers& io, RelayTerms& terms) {
  release_member(io);
  io.required("heartbeat_timeout_ms", terms.heartbeat_timeout, 1);
  io.required("most_children", terms.most_children, 1);
  io.if_set("per_rank", terms.per_rank);
  io.if_set("headline", terms.headline);
  io.if_set("chief_id", terms.chief_id);
  io.if_set("upstream", terms.upstream);
  io.if_set("further", terms.further);
  io.if_set("go_to", terms.go_to);
  io.if_set("token", terms.token);
  io.if_set("declines", terms.declines);
}

// NOLINTEND(misc-use-internal-linkage)

template <class T>
concept HasMembers = requires(JsonMembers& io, T& subject) { members(io, subject); };

std::string to_json_text(const Message& message) {
  const auto write = [](const HasMembers auto& body) { return to_json(JsonMembers::write(body)); };
  return std::visit(Overloaded{write, [](const auto& /*other*/) { return std::string(); }},
                    message);
}

void from_json_text(std::string_view text, Message& message) {
  const bool is_config = std::holds_alternative<Config>(message);
  const Value object =
      parse_control(text, is_config ? 1 + limits::config_depth : limits::control_depth);
  const auto read = [&]<HasMembers T>(T& body) { body = JsonMembers::read<T>(JsonFields(object)); };
  std::visit(Overloaded{read, []<class T>(T& /*other*/) {}}, message);
}

void from_json_text(std::string_view text, Goodbye& message) {
  message = JsonMembers::read<Goodbye>(JsonFields(parse_control(text)));
}

void append_process(Dict& object, const Process& process) {
  for (const auto& [key, value] : JsonMembers::write(process)) object.append(key, value);
}

Process read_process(const JsonFields& fields) { return JsonMembers::read<Process>(fields); }

Dict read_program(const JsonFields& fields) {
  Dict program;
  if (fields.has("command")) program.append("command", fields.list("command"));
  if (fields.has("git_commit")) program.append("git_commit", fields.text("git_commit"));
  if (fields.has("versions")) program.append("versions", fields.dict("versions"));
  return program;
}

Dict to_dict(const ErrorFacts& facts) { return JsonMembers::write(facts); }
Dict to_dict(const Place& place) { return JsonMembers::write(place); }
Place read_place(const Value& object) { return JsonMembers::read<Place>(JsonFields(object)); }
Cause cause_named(std::string_view name) { return value_named<Cause>(name, cause_names); }

}  // namespace gatherd::proto
