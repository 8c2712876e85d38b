#include "proto/control_codec.h"

#include <fmt/format.h>

#include <charconv>

#include "base/text.h"
#include "proto/reader.h"
#include "proto/wire_limits.h"

namespace gatherd::proto {
namespace {

Value parse(std::string_view text, std::size_t max_depth = limits::control_depth) {
  if (text.size() > limits::control_bytes) {
    throw Malformed(fmt::format("a control message has {} bytes; the limit is {}", text.size(),
                                limits::control_bytes));
  }
  return parse_json(text, {.max_depth = max_depth});
}

std::string with_text(std::string_view key, std::string_view text) {
  return to_json(Dict{{key, clip(text, limits::text_bytes)}});
}

std::string text_of(std::string_view json, std::string_view key) {
  return JsonFields(parse(json)).text(key, limits::text_bytes);
}

std::string name(std::string_view text) { return clip(text, limits::name_bytes); }

std::uint32_t read_attempt(const JsonFields& fields) {
  return static_cast<std::uint32_t>(fields.integer("attempt", 0, INT32_MAX));
}

GroupId read_group_id(const Value& value) {
  GroupId id = 0;
  if (const auto* hex = value.get_if<std::string>()) {
    const auto [end, error] = std::from_chars(hex->data(), hex->data() + hex->size(), id, 16);
    if (error == std::errc() && end == hex->data() + hex->size()) return id;
  }
  throw Malformed("\"ended_groups\" must hold hexadecimal strings");
}

std::vector<std::string> read_texts(const JsonFields& fields, std::string_view key) {
  std::vector<std::string> texts;
  for (const Value& text : fields.list(key)) {
    if (!text.is<std::string>()) throw Malformed(fmt::format("\"{}\" must hold strings", key));
    texts.push_back(text.as<std::string>());
  }
  return texts;
}

}  // namespace

void append_process(Dict& object, const Process& process) {
  object.append("host", name(process.host));
  object.append("pid", process.pid);
  object.append("pid_space", process.pid_space);
  object.append("start_ticks", process.start_ticks);
}

Process read_process(const JsonFields& fields) {
  const auto integer_or_zero = [&](std::string_view key) {
    return fields.has(key) ? fields.integer(key) : 0;
  };
  return {.host = fields.text("host", limits::name_bytes),
          .pid = integer_or_zero("pid"),
          .pid_space = fields.text("pid_space", limits::name_bytes),
          .start_ticks = static_cast<std::uint64_t>(integer_or_zero("start_ticks"))};
}

Dict read_program(const JsonFields& fields) {
  Dict program;
  if (fields.has("command")) program.append("command", fields.list("command"));
  if (fields.has("git_commit")) program.append("git_commit", fields.text("git_commit"));
  if (fields.has("versions")) program.append("versions", fields.dict("versions"));
  return program;
}

std::string to_json_text(const Hello& message) {
  Dict object = message.guest ? Dict{{"guest", name(*message.guest)}}
                              : Dict{{"rank", message.rank}, {"world_size", message.world_size}};
  object.append("incarnation", message.incarnation);
  object.append("job", name(message.job));
  object.append("rank_source", name(message.rank_source));
  append_process(object, message.process);
  if (message.attempt) object.append("attempt", *message.attempt);
  List ended;
  for (const GroupId id : message.ended_groups) ended.emplace_back(fmt::format("{:x}", id));
  if (!ended.empty()) object.append("ended_groups", std::move(ended));
  if (message.tells_passes) object.append("passes", true);
  if (message.is_on_lane) object.append("on_lane", true);
  if (message.knows_relays) object.append("knows_relays", true);
  if (message.expects_relays) object.append("expects_relays", true);
  if (message.age) object.append("age_ms", message.age->count());
  if (!message.program.empty()) object.append("program", message.program);
  return to_json(object);
}

void from_json_text(std::string_view text, Hello& message) {
  const Value object = parse(text);
  const JsonFields fields(object);
  if (fields.has("guest")) {
    message.guest = fields.text("guest", limits::name_bytes);
  } else {
    message.world_size = static_cast<Rank>(fields.integer("world_size", 1, limits::world_size));
    message.rank = static_cast<Rank>(fields.integer("rank", 0, message.world_size - 1));
  }
  message.tells_passes = fields.flag("passes");
  message.is_on_lane = fields.flag("on_lane");
  message.knows_relays = fields.flag("knows_relays");
  message.expects_relays = fields.flag("expects_relays");
  if (fields.has("age_ms"))
    message.age = Milliseconds(fields.integer("age_ms", 0, longest_wait.count()));
  message.incarnation = fields.text("incarnation", limits::name_bytes);
  if (message.incarnation.empty()) throw Malformed("\"incarnation\" must not be empty");
  message.job = fields.text("job", limits::name_bytes);
  message.rank_source = fields.text("rank_source", limits::name_bytes);
  message.process = read_process(fields);
  message.program = read_program(JsonFields(Value(fields.dict("program"))));
  if (to_json(message.program).size() > limits::program_bytes)
    throw Malformed("\"program\" is too large");
  if (fields.has("attempt")) message.attempt = read_attempt(fields);
  const List& ended = fields.list("ended_groups");
  if (ended.size() > limits::groups_per_rank) throw Malformed("\"ended_groups\" is too long");
  for (const Value& id : ended) message.ended_groups.push_back(read_group_id(id));
}

std::string to_json_text(const Welcome& message) {
  Dict object{{"attempt", message.attempt},
              {"chief_id", message.chief_id},
              {"dir", message.dir},
              {"heartbeat_timeout_ms", message.heartbeat_timeout.count()},
              {"patience_ms", message.patience.count()}};
  append_process(object, message.process);
  if (message.takes_passes) object.append("passes", true);
  if (message.takes_vitals) object.append("vitals", true);
  if (message.takes_key_sets) object.append("key_sets", true);
  if (message.takes_runs) object.append("runs", true);
  if (!message.lane.empty()) object.append("lane", message.lane);
  if (message.last_auto_step) object.append("last_auto_step", *message.last_auto_step);
  return to_json(object);
}

void from_json_text(std::string_view text, Welcome& message) {
  const Value object = parse(text);
  const JsonFields fields(object);
  message.attempt = read_attempt(fields);
  message.chief_id = fields.text("chief_id", limits::name_bytes);
  message.process = read_process(fields);
  message.takes_passes = fields.flag("passes");
  message.takes_vitals = fields.flag("vitals");
  message.takes_key_sets = fields.flag("key_sets");
  message.takes_runs = fields.flag("runs");
  message.lane = fields.text("lane", limits::name_bytes);
  if (fields.has("last_auto_step")) message.last_auto_step = fields.integer("last_auto_step");
  message.dir = fields.text("dir", limits::text_bytes);
  message.heartbeat_timeout =
      Milliseconds(fields.integer("heartbeat_timeout_ms", 1, longest_wait.count()));
  message.patience = Milliseconds(fields.integer("patience_ms", 0, longest_wait.count()));
}

std::string to_json_text(const Refusal& message) { return with_text("reason", message.reason); }
void from_json_text(std::string_view text, Refusal& message) {
  message.reason = text_of(text, "reason");
}

std::string to_json_text(const Reintroduce& /*message*/) { return "{}"; }
void from_json_text(std::string_view text, Reintroduce& /*message*/) { parse(text); }

std::string to_json_text(const Notice& message) { return with_text("text", message.text); }
void from_json_text(std::string_view text, Notice& message) {
  message.text = text_of(text, "text");
}

std::string to_json_text(const Goodbye& message) {
  Dict object{{"error", clip(message.error, limits::text_bytes)}};
  if (!message.signal.empty()) object.append("signal", message.signal);
  if (message.facts.origin != ErrorFacts::Origin::unsaid || !message.facts.classes.empty())
    object.append("facts", to_dict(message.facts));
  if (message.place) object.append("place", to_dict(*message.place));
  if (message.age > Milliseconds::zero()) object.append("age_ms", message.age.count());
  return to_json(object);
}
void from_json_text(std::string_view text, Goodbye& message) {
  const Value object = parse(text);
  const JsonFields fields(object);
  message = {fields.text("error", limits::text_bytes), fields.text("signal", limits::word_bytes),
             read_error_facts(fields.dict("facts"))};
  if (fields.has("place")) message.place = read_place(fields.dict("place"));
  if (fields.has("age_ms"))
    message.age = Milliseconds(fields.integer("age_ms", 0, longest_wait.count()));
}

std::string to_json_text(const Farewell& message) {
  return to_json(Dict{{"chief_stops", message.chief_stops}});
}
void from_json_text(std::string_view text, Farewell& message) {
  message.chief_stops = JsonFields(parse(text)).flag("chief_stops");
}

std::string to_json_text(const Config& message) {
  return to_json(Dict{{"config", message.values}});
}
void from_json_text(std::string_view text, Config& message) {
  message.values = JsonFields(parse(text, 1 + limits::config_depth)).dict("config");
}

std::string to_json_text(const RelayHello& message) {
  return to_json(Dict{{"host", name(message.host)},
                      {"pid", message.pid},
                      {"address", message.address},
                      {"token", message.token},
                      {"stays", message.stays}});
}

void from_json_text(std::string_view text, RelayHello& message) {
  const Value object = parse(text);
  const JsonFields fields(object);
  message = {fields.text("host", limits::name_bytes), fields.integer("pid"),
             fields.text("address", limits::name_bytes), fields.text("token", limits::name_bytes),
             fields.flag("stays")};
}

std::string to_json_text(const RelayTerms& message) {
  Dict object{{"heartbeat_timeout_ms", message.heartbeat_timeout.count()},
              {"most_children", message.most_children}};
  const auto add_texts = [&](std::string_view key, const std::vector<std::string>& texts) {
    if (!texts.empty()) object.append(key, List(texts.begin(), texts.end()));
  };
  const auto add_text = [&](std::string_view key, const std::string& text) {
    if (!text.empty()) object.append(key, name(text));
  };
  add_texts("per_rank", message.per_rank);
  add_texts("headline", message.headline);
  add_text("chief_id", message.chief_id);
  add_text("upstream", message.upstream);
  add_texts("further", message.further);
  add_text("go_to", message.go_to);
  add_text("token", message.token);
  if (message.declines) object.append("declines", true);
  return to_json(object);
}

void from_json_text(std::string_view text, RelayTerms& message) {
  const Value object = parse(text);
  const JsonFields fields(object);
  message = {fields.text("chief_id", limits::name_bytes),
             Milliseconds(fields.integer("heartbeat_timeout_ms", 1, longest_wait.count())),
             fields.integer("most_children", 1),
             read_texts(fields, "per_rank"),
             read_texts(fields, "headline"),
             fields.text("upstream", limits::name_bytes),
             fields.text("go_to", limits::name_bytes),
             fields.text("token", limits::name_bytes),
             fields.flag("declines"),
             read_texts(fields, "further")};
}

}  // namespace gatherd::proto
