#include "proto/codec.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "proto/binary_fields.h"
#include "proto/control_codec.h"

namespace gatherd::proto {
namespace {

constexpr std::string_view magic = "GD";
/// Stands where the number of a group's ranks would.
constexpr std::uint32_t runs_follow = UINT32_MAX;

void rank_list(auto& io, Is<Ranks> auto& ranks) {
  io.list(ranks, sizeof(Rank), limits::world_size);
  io.require(ranks.empty() || (ranks[0] >= 0 && std::ranges::adjacent_find(
                                                    ranks, std::greater_equal()) == ranks.end()),
             "a list of ranks is not in rising order from 0");
}

void run_list(auto& io, Is<std::vector<RankRun>> auto& runs) {
  io.list(runs, sizeof(RankRun), limits::world_size);
  std::int64_t last = -1;
  for (const RankRun& run : runs) {
    io.require(run.first > last && run.stride > 0 && run.count > 0,
               "a group's ranks are not in rising order from 0");
    last = run.first + (std::int64_t{run.stride} * (run.count - 1));
  }
}

void group_members(FieldWriter& io, const Contribution& message) {
  if (!message.runs) return rank_list(io, message.group.ranks);
  io(runs_follow);
  run_list(io, *message.runs);
}

void group_members(FieldReader& io, Contribution& message) {
  if (Reader(io.in).get<std::uint32_t>() != runs_follow) return rank_list(io, message.group.ranks);
  io.in.get<std::uint32_t>();
  run_list(io, message.runs.emplace());
}

void head_fields(auto& io, Is<Contribution> auto& message) {
  io(message.id, message.group.name);
  group_members(io, message);
  auto& call = message.call;
  io.choice(call.kind, CallKind::exchange, "kind of call");
  io(call.tag, call.step, call.phase, call.root, call.arguments, message.timeout, message.time);
  io.require(std::isfinite(message.time), "a time is {}", message.time);
  io.text(message.site, limits::name_bytes);
  io.text(message.problem, limits::name_bytes);
}

void payload_fields(auto& io, auto& message) {
  io(message.size, message.payload);
  io.require(message.payload.empty() || message.payload.size() == message.size,
             "a payload of {} bytes claims to have {}", message.payload.size(), message.size);
}

void seconds_field(auto& io, Is<double> auto& seconds) {
  io(seconds);
  io.require(seconds >= 0 && seconds < 1e9, "a rank cannot have spent {} s", seconds);
}

void write_key_set(FieldWriter& io, std::uint64_t number, const KeySet* keys) {
  if (number == 0) return;
  io(number, keys != nullptr);
  if (keys != nullptr) io.out.blob(keys->encoded());
}

void write_header(Writer& out, std::size_t type) {
  out.raw(magic);
  out.put<std::uint8_t>(wire_version);
  out.put<std::uint8_t>(static_cast<std::uint8_t>(type));
}

}  // namespace

// The writer and the reader find these by their arguments, and so not in an unnamed namespace.
// NOLINTBEGIN(misc-use-internal-linkage)
void fields(auto& io, Is<RoundId> auto& id) { io(id.attempt, id.group, id.round); }
void fields(auto& io, Is<RankRun> auto& run) { io(run.first, run.stride, run.count); }
void fields(auto& io, Is<UnknownKeys> auto& unknown) { io(unknown.id); }
void fields(auto& io, Is<Fetch> auto& fetch) { io(fetch.id, fetch.offset); }
void fields(auto& io, Is<Chunk> auto& chunk) { io(chunk.id, chunk.offset, chunk.data); }
void fields(auto& io, Is<Latest> auto& latest) { io(latest.phase, latest.row); }
void fields(auto& io, Is<Report> auto& report) { io(report.id, report.content); }
void fields(auto& io, Is<StackRequest> auto& request) { io(request.survey); }

void fields(FieldWriter& io, const Contribution& message) {
  head_fields(io, message);
  payload_fields(io, message);
  write_key_set(io, message.key_set, message.keys.get());
}

void fields(FieldReader& io, Contribution& message) {
  head_fields(io, message);
  payload_fields(io, message);
  if (io.in.done()) return;
  io(message.key_set);
  if (message.key_set == 0 || message.call.kind != CallKind::reduce)
    throw Malformed("only a reduce has a key set, and its number is not 0");
  if (io.in.flag()) message.keys = std::make_shared<const KeySet>(io.in.blob());
}

void fields(auto& io, Is<Repeat> auto& repeat) {
  io(repeat.id, repeat.key_set, repeat.first_round, repeat.payload);
  io.require(!repeat.payload.empty() && repeat.payload.size() <= limits::inline_payload_bytes,
             "a repeat has a payload of {} bytes", repeat.payload.size());
}

void fields(auto& io, Is<Ack> auto& ack) {
  io(ack.id);
  io.presence(ack.failure);
  if (!ack.failure) return payload_fields(io, ack);
  io.choice(ack.failure->kind, FailureKind::refused, "kind of failure");
  rank_list(io, ack.failure->ranks);
  io.text(ack.failure->message, limits::text_bytes);
}

void fields(auto& io, Is<Ping> auto& ping) {
  io.text(ping.last_call, limits::name_bytes);
  io(ping.last_call_age, ping.losses.dropped_calls, ping.losses.skipped_values);
  io.text(ping.last_loss, limits::name_bytes);
  io.list(ping.rounds_done, 16, limits::groups_per_rank);
}

void fields(auto& io, Is<Pong> auto& pong) {
  io(pong.recorded_batches);
  io.list(pong.recorded_steps, 12, limits::phases);
}

void fields(auto& io, Is<StatusQuery> auto& query) {
  io(query.id);
  io.choice(query.stacks, StatusQuery::Stacks::ask_anew, "request for stacks");
}

void fields(auto& io, Is<ExcerptQuery> auto& query) {
  io(query.id, query.of_log, query.to_the_end, query.last_entries, query.from.file,
     query.from.offset);
}

void fields(FieldWriter& io, const Place& place) { io(to_json(to_dict(place))); }
void fields(FieldReader& io, Place& place) {
  place = read_place(parse_json(io.in.text(limits::control_bytes)));
}

void fields(auto& io, Is<Stack> auto& stack) {
  io(stack.survey, stack.is_known);
  io.text(stack.text, limits::text_bytes);
  io.last_if_any(stack.place);
}

void fields(auto& io, Is<JobCall> auto& call) {
  io.amounts(call.number);
  io.text(call.name, limits::word_bytes);
  io.text(call.size, limits::word_bytes);
  io(call.is_finished, call.age, call.peer);
}

void fields(auto& io, Is<JobGroup> auto& group) {
  io.text(group.id, limits::word_bytes);
  io.text(group.label, limits::word_bytes);
  run_list(io, group.members);
  io.amounts(group.entered);
  io.list(group.calls, 29, limits::calls_per_job_group);
}

void fields(auto& io, Is<LineTime> auto& spent) {
  io.text(spent.line.file, 2 * limits::word_bytes);
  io(spent.line.line);
  io.text(spent.line.function, limits::word_bytes);
  io.choice(spent.line.use, Use::startup, "use of time");
  seconds_field(io, spent.seconds);
}

void fields(auto& io, Is<Samples> auto& samples) {
  io(samples.effort.since_work, samples.effort.since_computing);
  io.text(samples.gpu_error, limits::word_bytes);
  io(samples.gpu_throttling);
  for (std::size_t use = 0; use <= static_cast<std::size_t>(Use::startup); ++use)
    seconds_field(io, samples.spent.seconds[use]);
  io.list(samples.lines, 25, Samples::most_lines);
}

void fields(auto& io, Is<FiguresRequest> auto& request) { io(request.with_host); }

void fields(auto& io, Is<Figures> auto& figures) {
  io.list(figures.of_rank, sizeof(double), rank_figure_names.size());
  io.list(figures.of_host, sizeof(double), host_figure_names.size());
}

void fields(auto& io, Is<Process> auto& process) {
  io(process.pid, process.pid_space, process.start_ticks);
}

void fields(auto& io, Is<EndOrder> auto& order) { io.list(order.silent, 20, limits::world_size); }

void fields(auto& io, Is<Vitals> auto& vitals) {
  auto& memory = vitals.memory;
  auto& pace = vitals.pace;
  auto& groups = vitals.groups;
  auto& trouble = vitals.recorder_trouble;
  io.amounts(memory.resident, memory.used, memory.limit);
  io(memory.of_cgroup);
  io.amounts(pace.steps);
  io(pace.waited, pace.last_step, vitals.progress, vitals.idle, vitals.is_waiting,
     vitals.is_exiting);
  io.require(pace.waited >= 0 && pace.waited <= static_cast<double>(pace.steps),
             "a rank cannot wait for more than its steps");
  io.presence(groups);
  if (groups) io.list(*groups, 24, limits::job_groups);
  const auto has_timeout = [](const JobGroup& group) { return group.timeout.count() > 0; };
  if (!io.goes_on(trouble != RecorderTrouble::none || vitals.samples ||
                  (groups && std::ranges::any_of(*groups, has_timeout))))
    return;
  io.choice(trouble, RecorderTrouble::other_format, "trouble of a recorder");
  if (groups) {
    for (auto& group : *groups) io(group.timeout);
  }
  io.last_if_any(vitals.samples);
}

void fields(FieldWriter& io, const RelayedMessage auto& message) { write_relayed(io.out, message); }
void fields(FieldReader& io, RelayedMessage auto& message) {
  read_relayed(io.in, io.frame, message);
}

// NOLINTEND(misc-use-internal-linkage)

namespace {

template <class T>
concept IsBinary = requires(FieldReader& io, T& body) { fields(io, body); };

template <std::size_t type>
Message read_message(FieldReader& io) {
  using Body = std::variant_alternative_t<type, Message>;
  if (std::same_as<Body, Vitals> && io.in.rest().size() > limits::control_bytes)
    throw Malformed("vitals are over 1 MiB");
  Message message(std::in_place_index<type>);
  if constexpr (IsBinary<Body>) {
    fields(io, std::get<type>(message));
    io.in.expect_end();
  } else {
    from_json_text(io.in.rest(), message);
  }
  return message;
}

template <std::size_t... types>
constexpr auto readers_of(std::index_sequence<types...> /*all*/) {
  return std::array{&read_message<types>...};
}

}  // namespace

Bytes encode(const Message& message) {
  Writer out;
  write_header(out, message.index());
  std::visit(
      [&]<class Body>(const Body& body) {
        if constexpr (IsBinary<Body>) {
          FieldWriter{out}(body);
        } else {
          out.raw(to_json_text(message));
        }
      },
      message);
  return std::move(out).finish();
}

Bytes encode_contribution(const Contribution& head, std::initializer_list<std::string_view> pieces,
                          std::uint64_t key_set, const KeySet* keys) {
  constexpr std::size_t usual_head_bytes = 192;
  std::uint64_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  Writer out(usual_head_bytes + size);
  write_header(out, type_of<Contribution>());
  FieldWriter io{out};
  head_fields(io, head);
  out.put<std::uint64_t>(size > 0 ? size : head.size);
  out.put<std::uint64_t>(size);
  for (const std::string_view piece : pieces) out.raw(piece);
  write_key_set(io, key_set, keys);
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
  static constexpr auto readers =
      readers_of(std::make_index_sequence<std::variant_size_v<Message>>());
  if (type >= readers.size()) throw Malformed(fmt::format("{} is no known message type", type));
  FieldReader io{in, frame};
  return readers[type](io);
}

}  // namespace gatherd::proto
