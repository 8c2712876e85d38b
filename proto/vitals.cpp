#include "proto/vitals.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "proto/messages.h"
#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "proto/writer.h"

namespace gatherd::proto {
namespace {

void write_word(Writer& out, const std::string& word) { out.text(clip(word, limits::word_bytes)); }
std::string read_word(Reader& in) { return std::string(in.text(limits::word_bytes)); }

std::uint64_t read_amount(Reader& in) {
  return std::min<std::uint64_t>(in.get<std::uint64_t>(), INT64_MAX);
}

Milliseconds read_age(Reader& in) {
  return std::clamp(Milliseconds(in.get<std::int64_t>()), Milliseconds(0), longest_wait);
}

void write_job_group(Writer& out, const JobGroup& group) {
  write_word(out, group.id);
  write_word(out, group.label);
  write_runs(out, group.members);
  out.put<std::uint64_t>(group.entered);
  out.count(group.calls.size());
  for (const JobCall& call : group.calls) {
    out.put<std::uint64_t>(call.number);
    write_word(out, call.name);
    write_word(out, call.size);
    out.put<bool>(call.is_finished);
    out.put<std::int64_t>(call.age.count());
    out.put<Rank>(call.peer.value_or(-1));
  }
}

JobGroup read_job_group(Reader& in) {
  JobGroup group{read_word(in), read_word(in)};
  group.members = read_runs(in);
  group.entered = read_amount(in);
  group.calls.resize(in.count(29, limits::calls_per_job_group));
  for (JobCall& call : group.calls) {
    call = {read_amount(in), read_word(in), read_word(in), in.flag(), read_age(in)};
    if (const auto peer = in.get<Rank>(); peer >= 0) call.peer = peer;
  }
  return group;
}

}  // namespace

Dict Memory::to_dict() const {
  return {{"resident", resident},
          {"used", used},
          {"limit", limit},
          {"of", of_cgroup ? "cgroup" : "host"}};
}

std::vector<RankRun> runs_of(const Ranks& ranks) {
  std::vector<RankRun> runs;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const Rank gap = i > 0 ? ranks[i] - ranks[i - 1] : 0;
    if (i > 0 && (runs.back().count == 1 || runs.back().stride == gap)) {
      runs.back().stride = gap;
      ++runs.back().count;
    } else {
      runs.push_back({.first = ranks[i]});
    }
  }
  return runs;
}

Ranks ranks_in(const std::vector<RankRun>& runs, std::int32_t world_size) {
  Ranks ranks;
  for (const RankRun& run : runs) {
    std::int64_t rank = run.first;
    for (Rank left = run.count; left > 0 && rank < world_size; --left, rank += run.stride)
      ranks.push_back(static_cast<Rank>(rank));
  }
  return ranks;
}

void write_runs(Writer& out, const std::vector<RankRun>& runs) {
  out.count(runs.size());
  for (const RankRun& run : runs) out.put<RankRun>(run);
}

std::vector<RankRun> read_runs(Reader& in) {
  std::vector<RankRun> runs(in.count(sizeof(RankRun), limits::world_size));
  std::int64_t last = -1;
  for (RankRun& run : runs) {
    run = in.get<RankRun>();
    if (run.first <= last || run.stride < 1 || run.count < 1)
      throw Malformed("a group's ranks are not in rising order from 0");
    last = run.first + (std::int64_t{run.stride} * (run.count - 1));
  }
  return runs;
}

void write_vitals(Writer& out, const Vitals& vitals) {
  const Memory& memory = vitals.memory;
  for (const auto bytes : {memory.resident, memory.used, memory.limit})
    out.put<std::uint64_t>(bytes);
  out.put<bool>(memory.of_cgroup);
  out.put<std::uint64_t>(vitals.pace.steps);
  out.put<double>(vitals.pace.waited);
  out.put<std::int64_t>(vitals.pace.last_step);
  out.put<std::uint64_t>(vitals.progress);
  out.put<std::int64_t>(vitals.idle.count());
  out.put<bool>(vitals.is_waiting);
  out.put<bool>(vitals.is_exiting);
  out.put<bool>(vitals.groups.has_value());
  if (vitals.groups) {
    out.count(vitals.groups->size());
    for (const JobGroup& group : *vitals.groups) write_job_group(out, group);
  }
  const auto has_timeout = [](const JobGroup& group) { return group.timeout.count() > 0; };
  if (vitals.recorder_trouble == RecorderTrouble::none &&
      (!vitals.groups || std::ranges::none_of(*vitals.groups, has_timeout)))
    return;
  out.put<std::uint8_t>(static_cast<std::uint8_t>(vitals.recorder_trouble));
  if (!vitals.groups) return;
  for (const JobGroup& group : *vitals.groups) out.put<std::int64_t>(group.timeout.count());
}

Vitals read_vitals(Reader& in) {
  if (in.rest().size() > limits::control_bytes) throw Malformed("vitals are over 1 MiB");
  Vitals vitals{.memory = {read_amount(in), read_amount(in), read_amount(in), in.flag()},
                .pace = {read_amount(in), in.get<double>(), in.get<std::int64_t>()},
                .progress = in.get<std::uint64_t>(),
                .idle = read_age(in),
                .is_waiting = in.flag(),
                .is_exiting = in.flag()};
  if (const Pace& pace = vitals.pace;
      std::isnan(pace.waited) || pace.waited < 0 || pace.waited > static_cast<double>(pace.steps))
    throw Malformed("a rank cannot wait for more than its steps");
  if (in.flag()) {
    for (JobGroup& group : vitals.groups.emplace(in.count(24, limits::job_groups)))
      group = read_job_group(in);
  }
  if (in.rest().empty()) return vitals;
  vitals.recorder_trouble = RecorderTrouble{in.get<std::uint8_t>()};
  if (vitals.recorder_trouble > RecorderTrouble::other_format)
    throw Malformed("a recorder's trouble is of no known kind");
  if (!vitals.groups) return vitals;
  for (JobGroup& group : *vitals.groups) group.timeout = read_age(in);
  return vitals;
}

}  // namespace gatherd::proto
