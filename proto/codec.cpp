#include "proto/codec.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "base/text.h"
#include "proto/control_codec.h"
#include "proto/wire_limits.h"
#include "proto/writer.h"

namespace gatherd::proto {
namespace {

constexpr std::string_view magic = "GD";
/// In the place of the number of a group's ranks.
constexpr std::uint32_t runs_follow = UINT32_MAX;

void write(Writer& out, const RoundId& id) {
  out.put<std::uint32_t>(id.attempt);
  out.put<GroupId>(id.group);
  out.put<std::uint64_t>(id.round);
}

void write(Writer& out, const Ranks& ranks) {
  out.count(ranks.size());
  for (const Rank rank : ranks) out.put<Rank>(rank);
}

void write_header(Writer& out, std::size_t type) {
  out.raw(magic);
  out.put<std::uint8_t>(wire_version);
  out.put<std::uint8_t>(static_cast<std::uint8_t>(type));
}

/// In UTF-8 and within the limit, which it nearly always is.
void write_clipped(Writer& out, std::string_view text) {
  if (text.size() <= limits::name_bytes && is_utf8(text)) return out.text(text);
  out.text(clip(text, limits::name_bytes));
}

void write_head(Writer& out, const Contribution& message) {
  write(out, message.id);
  out.text(message.group.name);
  if (message.runs) {
    out.put<std::uint32_t>(runs_follow);
    write_runs(out, *message.runs);
  } else {
    write(out, message.group.ranks);
  }
  out.put<CallKind>(message.call.kind);
  out.text(message.call.tag);
  out.put<std::int64_t>(message.call.step.value_or(-1));
  out.text(message.call.phase);
  out.put<Rank>(message.call.root.value_or(-1));
  out.text(message.call.arguments);
  out.put<std::int64_t>(message.timeout.count());
  out.put<double>(message.time);
  write_clipped(out, message.site);
  write_clipped(out, message.problem);
}

void write_key_set(Writer& out, std::uint64_t number, const KeySet* keys) {
  out.put<std::uint64_t>(number);
  out.put<bool>(keys != nullptr);
  if (keys != nullptr) out.blob(keys->encoded());
}

void write(Writer& out, const Contribution& message) {
  write_head(out, message);
  out.put<std::uint64_t>(message.size);
  out.blob(message.payload.view());
  if (message.key_set != 0) write_key_set(out, message.key_set, message.keys.get());
}

void write(Writer& out, const UnknownKeys& message) { write(out, message.id); }

void write(Writer& out, const Ack& message) {
  write(out, message.id);
  out.put<bool>(message.failure.has_value());
  if (message.failure) {
    out.put<FailureKind>(message.failure->kind);
    write(out, message.failure->ranks);
    out.text(clip(message.failure->message, limits::text_bytes));
  } else {
    out.put<std::uint64_t>(message.size);
    out.blob(message.payload.view());
  }
}

void write(Writer& out, const Fetch& message) {
  write(out, message.id);
  out.put<std::uint64_t>(message.offset);
}

void write(Writer& out, const Chunk& message) {
  write(out, message.id);
  out.put<std::uint64_t>(message.offset);
  out.blob(message.data.view());
}

void write(Writer& out, const Ping& message) {
  out.text(clip(message.last_call, limits::name_bytes));
  out.put<std::int64_t>(message.last_call_age.count());
  out.put<std::uint64_t>(message.losses.dropped_calls);
  out.put<std::uint64_t>(message.losses.skipped_values);
  out.text(clip(message.last_loss, limits::name_bytes));
  out.count(message.rounds_done.size());
  for (const auto& [group, rounds] : message.rounds_done) {
    out.put<GroupId>(group);
    out.put<std::uint64_t>(rounds);
  }
}

void write(Writer& out, const Pong& message) {
  out.put<std::uint64_t>(message.recorded_batches);
  out.count(message.recorded_steps.size());
  for (const auto& [phase, step] : message.recorded_steps) {
    out.text(phase);
    out.put<std::int64_t>(step);
  }
}

void write(Writer& out, const Latest& message) {
  out.text(message.phase);
  out.blob(message.row.view());
}

void write(Writer& out, const StatusQuery& message) {
  out.put<std::uint64_t>(message.id);
  out.put<StatusQuery::Stacks>(message.stacks);
}

void write(Writer& out, const ExcerptQuery& message) {
  out.put<std::uint64_t>(message.id);
  out.put<bool>(message.of_log);
  out.put<bool>(message.to_the_end);
  out.put<std::int64_t>(message.last_entries.value_or(-1));
  out.put<std::uint64_t>(message.from.file);
  out.put<std::uint64_t>(message.from.offset);
}

void write(Writer& out, const Report& message) {
  out.put<std::uint64_t>(message.id);
  out.blob(message.content.view());
}

void write(Writer& out, const StackRequest& message) { out.put<std::uint64_t>(message.survey); }

void write(Writer& out, const Stack& message) {
  out.put<std::uint64_t>(message.survey);
  out.put<bool>(message.is_known);
  out.text(clip(message.text, limits::text_bytes));
  if (message.place) out.text(to_json(to_dict(*message.place)));
}

void write(Writer& out, const Vitals& message) { write_vitals(out, message); }

template <RelayedMessage Relayed>
void write(Writer& out, const Relayed& message) {
  write_relayed(out, message);
}

template <ControlMessage Control>
void write(Writer& out, const Control& message) {
  out.raw(to_json_text(message));
}

class Decoder {
 public:
  Decoder(const Bytes& frame, Reader in) : frame_(frame), in_(in) {}

  Message message(std::size_t type) {
    if (type >= std::variant_size_v<Message>)
      throw Malformed(fmt::format("{} is no known message type", type));
    return message_among(type, std::make_index_sequence<std::variant_size_v<Message>>());
  }

 private:
  template <std::size_t... types>
  Message message_among(std::size_t type, std::index_sequence<types...> /*all*/) {
    static constexpr std::array readers = {&Decoder::message_of_type<types>...};
    return (this->*readers[type])();
  }

  template <std::size_t type>
  Message message_of_type() {
    Message result(std::in_place_index<type>);
    read(std::get<type>(result));
    in_.expect_end();
    return result;
  }

  std::string name() { return std::string(in_.text(limits::name_bytes)); }
  /// Into an empty string. Most of a contribution's names are empty too.
  void read_name(std::string& into) {
    if (const std::string_view text = in_.text(limits::name_bytes); !text.empty()) into = text;
  }
  Bytes blob() { return frame_.share(in_.blob()); }

  RoundId round_id() {
    return {in_.get<std::uint32_t>(), in_.get<GroupId>(), in_.get<std::uint64_t>()};
  }

  Ranks ranks() {
    Ranks ranks(in_.count(sizeof(Rank), limits::world_size));
    Rank previous = -1;
    for (Rank& rank : ranks) {
      rank = in_.get<Rank>();
      if (rank <= previous) throw Malformed("a list of ranks is not in rising order from 0");
      previous = rank;
    }
    return ranks;
  }

  template <class T>
  std::optional<T> unless_negative() {
    const T number = in_.get<T>();
    return number < 0 ? std::nullopt : std::optional(number);
  }

  Milliseconds duration() {
    return std::clamp(Milliseconds(in_.get<std::int64_t>()), Milliseconds(0), longest_wait);
  }

  template <class Carrier>
  void read_payload(Carrier& message) {
    message.size = in_.get<std::uint64_t>();
    message.payload = blob();
    if (!message.payload.empty() && message.payload.size() != message.size) {
      throw Malformed(fmt::format("a payload of {} bytes claims to have {}", message.payload.size(),
                                  message.size));
    }
  }

  void read(Contribution& message) {
    message.id = round_id();
    read_name(message.group.name);
    if (Reader(in_).get<std::uint32_t>() == runs_follow) {
      in_.get<std::uint32_t>();
      message.runs = read_runs(in_);
    } else {
      message.group.ranks = ranks();
    }
    message.call.kind = in_.choice(CallKind::exchange, "kind of call");
    read_name(message.call.tag);
    message.call.step = unless_negative<std::int64_t>();
    read_name(message.call.phase);
    message.call.root = unless_negative<Rank>();
    read_name(message.call.arguments);
    message.timeout = duration();
    message.time = in_.get<double>();
    if (!std::isfinite(message.time)) throw Malformed(fmt::format("a time is {}", message.time));
    read_name(message.site);
    read_name(message.problem);
    read_payload(message);
    if (in_.done()) return;
    message.key_set = in_.get<std::uint64_t>();
    if (message.key_set == 0 || message.call.kind != CallKind::reduce)
      throw Malformed("only a reduce has a key set, and its number is not 0");
    if (in_.flag()) message.keys = std::make_shared<const KeySet>(in_.blob());
  }

  void read(UnknownKeys& message) { message.id = round_id(); }

  void read(Ack& message) {
    message.id = round_id();
    if (in_.flag()) {
      message.failure = {.kind = in_.choice(FailureKind::refused, "kind of failure"),
                         .ranks = ranks(),
                         .message = std::string(in_.text(limits::text_bytes))};
    } else {
      read_payload(message);
    }
  }

  void read(Fetch& message) { message = {round_id(), in_.get<std::uint64_t>()}; }
  void read(Chunk& message) { message = {round_id(), in_.get<std::uint64_t>(), blob()}; }
  void read(Latest& message) { message = {name(), blob()}; }

  void read(Report& message) { message = {in_.get<std::uint64_t>(), blob()}; }
  void read(StackRequest& message) { message.survey = in_.get<std::uint64_t>(); }

  void read(Vitals& message) { message = read_vitals(in_); }

  void read(Stack& message) {
    message = {in_.get<std::uint64_t>(), in_.flag(), std::string(in_.text(limits::text_bytes))};
    if (!in_.done()) message.place = read_place(parse_json(in_.text(limits::control_bytes)));
  }

  void read(StatusQuery& message) {
    message = {in_.get<std::uint64_t>(),
               in_.choice(StatusQuery::Stacks::ask_anew, "request for stacks")};
  }

  void read(ExcerptQuery& message) {
    message = {in_.get<std::uint64_t>(),
               in_.flag(),
               in_.flag(),
               unless_negative<std::int64_t>(),
               {in_.get<std::uint64_t>(), in_.get<std::uint64_t>()}};
  }

  void read(Ping& message) {
    message.last_call = name();
    message.last_call_age = duration();
    message.losses = {in_.get<std::uint64_t>(), in_.get<std::uint64_t>()};
    message.last_loss = name();
    for (std::size_t left = in_.count(16, limits::groups_per_rank); left > 0; --left) {
      const auto group = in_.get<GroupId>();
      message.rounds_done[group] = in_.get<std::uint64_t>();
    }
  }

  void read(Pong& message) {
    message.recorded_batches = in_.get<std::uint64_t>();
    for (std::size_t left = in_.count(12, limits::phases); left > 0; --left) {
      const std::string phase = name();
      message.recorded_steps[phase] = in_.get<std::int64_t>();
    }
  }

  template <RelayedMessage Relayed>
  void read(Relayed& message) {
    read_relayed(in_, frame_, message);
  }

  template <ControlMessage Control>
  void read(Control& message) {
    from_json_text(in_.raw(in_.rest().size()), message);
  }

  const Bytes& frame_;
  Reader in_;
};

}  // namespace

Bytes encode(const Message& message) {
  Writer out;
  write_header(out, message.index());
  std::visit([&](const auto& body) { write(out, body); }, message);
  return std::move(out).finish();
}

Bytes encode_contribution(const Contribution& head, std::initializer_list<std::string_view> pieces,
                          std::uint64_t key_set, const KeySet* keys) {
  constexpr std::size_t usual_head_bytes = 192;
  std::uint64_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  Writer out(usual_head_bytes + size);
  write_header(out, type_of<Contribution>());
  write_head(out, head);
  out.put<std::uint64_t>(size > 0 ? size : head.size);
  out.put<std::uint64_t>(size);
  for (const std::string_view piece : pieces) out.raw(piece);
  if (key_set != 0) write_key_set(out, key_set, keys);
  return std::move(out).finish();
}

Message decode(const Bytes& frame) {
  Reader in(frame.view());
  if (in.raw(magic.size()) != magic) throw Malformed("the frame is not a gatherd message");
  const auto version = in.get<std::uint8_t>();
  const auto type = in.get<std::uint8_t>();
  // A refusal reads the same in every version, so that a mismatch of versions can be explained.
  if (version != wire_version && type != type_of<Refusal>()) {
    throw WrongVersion(
        fmt::format("the message is of protocol version {}, and its receiver speaks version {}",
                    version, wire_version));
  }
  return Decoder(frame, in).message(type);
}

}  // namespace gatherd::proto
