#include "record/run_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "base/secrets.h"
#include "base/text.h"
#include "os/file.h"
#include "proto/control_codec.h"
#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "record/late_endings.h"

namespace gatherd::record {
namespace {

using core::outcome_names;
using Names = std::array<std::string_view, 5>;

constexpr std::size_t seats_in_a_piece = 16;
constexpr Names state_names = {"never_seen", "connected", "closed", "failed", "lost"};

template <class Enum>
Enum read_choice(const JsonFields& fields, std::string_view key, const Names& names) {
  const auto* found = std::ranges::find(names, fields.text(key));
  if (found == names.end()) throw Malformed(fmt::format("\"{}\" is not known", key));
  return static_cast<Enum>(found - names.begin());
}

std::uint64_t count_or_zero(const JsonFields& fields, std::string_view key) {
  return fields.has(key) ? static_cast<std::uint64_t>(fields.integer(key)) : 0;
}

core::SeatRecord read_seat(const JsonFields& fields) {
  core::SeatRecord seat{
      .state = read_choice<core::SeatState>(fields, "state", state_names),
      .incarnation = fields.text("incarnation"),
      .process = proto::read_process(fields),
      .failure = redacted(fields.text("failure")),
      .last_call = redacted(fields.text("last_call")),
      .last_call_time = fields.has("last_call_time") ? fields.number("last_call_time") : 0,
      .losses = {count_or_zero(fields, "dropped_calls"), count_or_zero(fields, "skipped_values")}};
  seat.may_lack_last_calls = fields.flag("may_lack_last_calls");
  seat.has_died = fields.flag("has_died");
  if (fields.has("recorder_trouble")) {
    seat.recorder_trouble = static_cast<proto::RecorderTrouble>(fields.integer(
        "recorder_trouble", 0, static_cast<int>(proto::RecorderTrouble::other_format)));
  }
  if (fields.has("memory")) {
    const Value object = fields.dict("memory");
    const JsonFields memory(object);
    seat.memory = {count_or_zero(memory, "resident"), count_or_zero(memory, "used"),
                   count_or_zero(memory, "limit"), memory.text("of") == "cgroup"};
  }
  for (const auto& [phase, step] : fields.dict("last_steps")) {
    if (step.is<std::int64_t>()) seat.last_steps[phase.as<std::string>()] = step.as<std::int64_t>();
  }
  return seat;
}

Dict describe(std::size_t rank, const core::SeatRecord& seat) {
  Dict object{{"rank", rank}, {"state", state_names[static_cast<std::size_t>(seat.state)]}};
  if (seat.state == core::SeatState::never_seen) return object;
  if (!seat.failure.empty()) object.append("failure", seat.failure);
  if (!seat.last_call.empty()) object.append("last_call", seat.last_call);
  if (seat.last_call_time > 0)
    object.append("last_call_time", std::round(seat.last_call_time * 1000) / 1000);
  for (const auto& [key, value] : seat.progress()) {
    if (value != 0 && value != Dict() && !value.is<None>()) object.append(key, value);
  }
  if (seat.may_lack_last_calls) object.append("may_lack_last_calls", true);
  if (seat.has_died) object.append("has_died", true);
  if (seat.recorder_trouble != proto::RecorderTrouble::none)
    object.append("recorder_trouble", static_cast<std::int64_t>(seat.recorder_trouble));
  proto::append_process(object, seat.process);
  object.append("incarnation", seat.incarnation);
  return object;
}

Dict describe(const core::AttemptHeader& header, const RunFile& file) {
  const RunFile::Period& period = file.periods.at(header.number);
  Dict object{{"attempt", header.number},
              {"outcome", outcome_names[static_cast<std::size_t>(header.outcome)]},
              {"world_size", header.world_size},
              {"started", period.started}};
  if (period.ended) object.append("ended", *period.ended);
  if (!header.job.empty()) object.append("job", header.job);
  for (const auto& [key, value] : header.program) object.append(key, value);
  if (header.failed_rank) {
    object.append("failed_rank", *header.failed_rank);
    object.append("failure", header.failure);
  }
  if (header.lost_rows > 0) object.append("lost_rows", header.lost_rows);
  if (header.guests_dropped_calls) object.append("guests_dropped_calls", true);
  object.append("findings", core::to_list(header.findings));
  if (header.config_rank) {
    object.append("config_rank", *header.config_rank);
    if (const auto name = file.config_files.find(header.number); name != file.config_files.end()) {
      object.append("config_file", name->second);
    } else {
      object.append("config", header.config);
    }
  }
  return object;
}

std::string opening() { return fmt::format(R"({{"format":{},"attempts":[)", format_version); }

// A line for each attempt and each rank, so that the file can be read and searched by eye.
void renew(RunFile::Text& text, const core::AttemptHistory& attempt, const RunFile& file) {
  if (text.head.empty()) {
    text.head = to_json(describe(attempt.header, file));
    text.head.back() = ',';
    text.head += "\"ranks\":[";
  }
  text.seats.resize((attempt.seats.size() + seats_in_a_piece - 1) / seats_in_a_piece);
  for (std::size_t first = 0; first < attempt.seats.size(); first += seats_in_a_piece) {
    std::string& piece = text.seats[first / seats_in_a_piece];
    if (!piece.empty()) continue;
    const std::size_t end = std::min(first + seats_in_a_piece, attempt.seats.size());
    for (std::size_t rank = first; rank < end; ++rank) {
      piece += rank == 0 ? "\n  " : ",\n  ";
      append_json(piece, describe(rank, attempt.seats[rank]));
    }
  }
}

void read_attempt(const JsonFields& fields, Dict config, RunFile& into) {
  const auto number = static_cast<core::AttemptNumber>(fields.integer("attempt", 0, INT32_MAX - 1));
  core::AttemptHistory& attempt = into.history.attempts[number];
  attempt.header = {
      .number = number,
      .job = fields.text("job"),
      .world_size = static_cast<std::int32_t>(fields.integer("world_size", 0, limits::world_size)),
      .outcome = read_choice<core::AttemptOutcome>(fields, "outcome", outcome_names),
      .failure = redacted(fields.text("failure")),
      .lost_rows = count_or_zero(fields, "lost_rows"),
      .guests_dropped_calls = fields.flag("guests_dropped_calls"),
      .program = proto::read_program(fields)};
  if (fields.has("failed_rank")) {
    attempt.header.failed_rank = static_cast<Rank>(fields.integer("failed_rank", 0, INT32_MAX));
  }
  if (fields.has("config_rank")) {
    attempt.header.config_rank = static_cast<Rank>(fields.integer("config_rank", 0, INT32_MAX));
    attempt.header.config = std::move(config);
    if (fields.has("config_file")) into.config_files[number] = fields.text("config_file");
  }
  for (const Value& item : fields.list("findings")) {
    if (auto finding = core::Finding::read(JsonFields(item), attempt.header.world_size))
      attempt.header.findings.push_back(std::move(*finding));
  }
  for (const Value& seat : fields.list("ranks"))
    attempt.seats.push_back(read_seat(JsonFields(seat)));
  attempt.seats.resize(static_cast<std::size_t>(attempt.header.world_size));
  RunFile::Period& period = into.periods[number];
  period.started = fields.number("started");
  if (fields.has("ended")) period.ended = fields.number("ended");
}

}  // namespace

std::string config_file_name(const std::string& json) {
  return fmt::format("config-{:016x}.json", std::hash<std::string>()(json));
}

std::optional<RunFile> RunFile::read(const std::string& dir, Disk& disk) {
  const auto text = disk.read(run_file_path(dir));
  if (!text) return std::nullopt;
  const Value content = parse_json(*text);
  const JsonFields fields(content);
  if (const std::int64_t format = fields.integer("format", 1); format > format_version) {
    throw Error(
        fmt::format("\"{}\" has format {}, and this gatherd reads up to {}; upgrade gatherd",
                    printable(dir), format, format_version));
  }
  RunFile file;
  // An older release has recorded credentials as they came. The configs tell which to look for.
  const List& attempts = fields.list("attempts");
  std::vector<Dict> configs;
  for (const Value& attempt : attempts)
    configs.push_back(redacted_config(JsonFields(attempt).dict("config")));
  for (std::size_t index = 0; index < attempts.size(); ++index)
    read_attempt(JsonFields(attempts[index]), std::move(configs[index]), file);
  apply_late_endings(dir, file);
  return file;
}

std::optional<RunFile> RunFile::read_unless_damaged(const std::string& dir, std::string* damage) {
  // A slow reader's file may become the spare copy, and change under it.
  for (int tries = 2;;) {
    try {
      return read(dir);
    } catch (const Malformed& error) {
      if (damage != nullptr) *damage = error.what();
      if (--tries == 0) return std::nullopt;
    }
  }
}

void RunFile::refuse_later_format(const std::string& dir) {
  const std::string usual = opening();
  const os::Descriptor file = os::open_if_present(run_file_path(dir));
  if (file && os::read_at(file, 0, usual.size()) != usual) read_unless_damaged(dir);
}

std::string RunFile::text() {
  std::string text = opening();
  for (const auto& [number, attempt] : history.attempts) {
    Text& own = texts[number];
    renew(own, attempt, *this);
    std::size_t size = text.size() + own.head.size() + 16;
    for (const std::string& piece : own.seats) size += piece.size();
    text.reserve(size);
    text.append(text.ends_with('[') ? "\n " : ",\n ").append(own.head);
    for (const std::string& piece : own.seats) text += piece;
    text += "]}";
  }
  text += "]}\n";
  return text;
}

void RunFile::apply(const core::RecordUpdate& update, double now) {
  const double time = std::round(now * 1000) / 1000;
  history.apply(update);
  for (const auto& change : update.seats) {
    std::vector<std::string>& pieces = texts[change.attempt].seats;
    const std::size_t piece = static_cast<std::size_t>(change.rank) / seats_in_a_piece;
    if (piece < pieces.size()) pieces[piece].clear();
  }
  for (const core::AttemptHeader& header : update.attempts) {
    texts.erase(header.number);
    if (!header.config.empty()) config_files.erase(header.number);
    Period& period = periods.try_emplace(header.number, Period{time}).first->second;
    if (header.outcome == core::AttemptOutcome::running) {
      period.ended.reset();
    } else if (!period.ended) {
      period.ended = time;
    }
  }
}

void RunFile::set_lost_rows(core::AttemptNumber number, std::uint64_t rows) {
  history.attempts.at(number).header.lost_rows = rows;
  texts[number].head.clear();
}

void RunFile::move_out_earlier_configs(
    const std::function<void(const std::string& name, const std::string& json)>& save) {
  constexpr std::size_t largest_kept = 16 * limits::kib;
  bool has_later = false;
  for (auto& [number, attempt] : std::views::reverse(history.attempts)) {
    core::AttemptHeader& header = attempt.header;
    if (!header.config_rank || !std::exchange(has_later, true) || header.config.empty()) continue;
    const std::string& head = texts[number].head;
    if (!head.empty() && head.size() <= largest_kept) continue;
    const std::string json = to_json(header.config) + "\n";
    if (json.size() <= largest_kept) continue;
    const std::string name = config_file_name(json);
    save(name, json);
    config_files[number] = name;
    header.config = {};
    texts.erase(number);
  }
}

}  // namespace gatherd::record
