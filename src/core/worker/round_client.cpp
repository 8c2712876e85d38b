#include "core/worker/round_client.h"

#include <fmt/format.h>

#include "core/wording.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

bool repeats(const proto::Contribution& own, const proto::Contribution& first) {
  return own.id.attempt == first.id.attempt && own.id.group == first.id.group &&
         own.call == first.call && own.timeout == first.timeout && own.site == first.site &&
         own.problem.empty();
}

}  // namespace

std::shared_ptr<const Completion> RoundClient::outstanding(proto::GroupId group) const {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return nullptr;
  const auto& round = found->second.round;
  return round ? round->completion : nullptr;
}

std::shared_ptr<const Completion> RoundClient::start(Time now, proto::Contribution&& contribution,
                                                     Duration grace) {
  if (groups_.size() >= limits::groups_per_rank && !groups_.contains(contribution.id.group)) {
    throw InvalidArgument(
        fmt::format("a rank may use at most {} groups; use them again instead of "
                    "naming new ones",
                    limits::groups_per_rank));
  }
  Group& group = groups_[contribution.id.group];
  if (group.ended) return std::make_shared<Completion>(Completion{true, group.ended, {}});
  contribution.id.round = group.rounds_done;
  contribution.size = contribution.payload.size();
  proto::Rope large_payload;
  if (contribution.size > limits::inline_payload_bytes) {
    large_payload.append(std::exchange(contribution.payload, {}));
  }
  const Time timeout = now + contribution.timeout;
  Outstanding& round =
      group.round.emplace(std::move(contribution), std::move(large_payload), timeout, grace);
  if (!connected_) return round.completion;
  if (proto::Contribution& first_try = round.contribution; is_named_by_runs(first_try.group)) {
    first_try.runs.emplace();
    if (!std::exchange(group.is_known_to_chief, true))
      first_try.runs = proto::runs_of(first_try.group.ranks);
  }
  if (!send_by_key_set(round)) send_as_it_is(round.contribution);
  round.retry.start(now);
  return round.completion;
}

bool RoundClient::send_by_key_set(Outstanding& round) {
  const proto::Contribution& whole = round.contribution;
  if (!accepts_key_sets_ || whole.call.kind != proto::CallKind::reduce || whole.payload.empty())
    return false;
  SentKeySets::Entry* entry =
      whole.keys ? &key_sets_.entry_for(whole.keys) : key_sets_.split(whole.payload.view());
  if (entry == nullptr) return false;
  round.keys = entry->keys;
  const std::string_view values = whole.keys ? whole.payload.view() : key_sets_.partials();
  if (const auto& first = entry->repeatable; first && repeats(whole, *first)) {
    out_.send(proto::Repeat{whole.id, entry->number, first->id.round, {{}, values}});
    return true;
  }
  const bool is_known = std::exchange(entry->is_known_to_chief, true);
  out_.frames.push_back(proto::encode_contribution(whole, {values}, entry->number,
                                                   is_known ? nullptr : entry->keys.get()));
  if (whole.may_be_repeated()) entry->repeatable.emplace(whole).payload = {};
  return true;
}

void RoundClient::send_as_it_is(proto::Contribution& contribution) {
  if (const auto keys = std::exchange(contribution.keys, {})) {
    contribution.payload = with_names(*keys, contribution.payload.view());
    contribution.size = contribution.payload.size();
  }
  out_.frames.push_back(proto::encode_contribution(contribution, {contribution.payload.view()}));
}

void RoundClient::send_in_full(Outstanding& round) {
  proto::Contribution& whole = round.contribution;
  whole.runs.reset();
  if (is_named_by_runs(whole.group)) whole.runs = proto::runs_of(whole.group.ranks);
  send_as_it_is(whole);
}

void RoundClient::send(Time now, Outstanding& round) {
  if (round.download) {
    round.download->resume();
    request_chunks(now, *round.download);
  } else {
    send_in_full(round);
    round.retry.start(now);
  }
}

void RoundClient::request_chunks(Time now, Download& download) {
  while (const auto fetch = download.next_request(now)) out_.send(*fetch);
}

bool RoundClient::any_transfer() const {
  return std::ranges::any_of(groups_, [](const auto& entry) {
    const auto& round = entry.second.round;
    return round && (round->download || round->large_payload.size() > 0);
  });
}

void RoundClient::connect(Time now, const proto::Welcome& chief) {
  connected_ = true;
  accepts_key_sets_ = chief.accepts_key_sets;
  key_sets_.note_that_chief_forgot();
  for (auto& [id, group] : groups_) {
    group.is_known_to_chief = false;
    if (group.round) send(now, *group.round);
  }
}

RoundClient::Outstanding* RoundClient::find(const proto::RoundId& id) {
  const auto found = groups_.find(id.group);
  if (found == groups_.end()) return nullptr;
  auto& round = found->second.round;
  return round && round->contribution.id == id ? &*round : nullptr;
}

void RoundClient::receive(Time now, const proto::Ack& ack) {
  constexpr std::size_t chunks_in_flight = 4;
  Outstanding* round = find(ack.id);
  if (round == nullptr) return;
  if (ack.failure || ack.payload.size() == ack.size) {
    complete(ack.id.group, ack.failure, ack.payload);
  } else if (!round->download) {
    try {
      request_chunks(now, round->download.emplace(now, ack.id, ack.size, chunks_in_flight));
    } catch (const std::bad_alloc&) {
      download_finished_ = true;
      complete(ack.id.group,
               {{proto::FailureKind::too_large,
                 {},
                 fmt::format("this rank has no memory for a reply of {}", size_text(ack.size))}},
               {});
    }
  }
}

void RoundClient::receive(Time now, const proto::Chunk& chunk) {
  Outstanding* round = find(chunk.id);
  if (round == nullptr || !round->download) return;
  Download& download = *round->download;
  download.receive(now, chunk);
  request_chunks(now, download);
  if (!download.done()) return;
  download_finished_ = true;
  complete(chunk.id.group, std::nullopt, std::move(download).take());
}

void RoundClient::receive(Time now, const proto::Fetch& fetch) {
  if (Outstanding* round = find(fetch.id)) {
    round->retry.start(now);
    out_.send(answer(fetch, round->large_payload));
  }
}

void RoundClient::receive(Time now, const proto::UnknownKeys& unknown) {
  key_sets_.note_that_chief_forgot();
  if (Outstanding* round = find(unknown.id)) send(now, *round);
}

void RoundClient::advance(Time now) {
  constexpr std::chrono::seconds longest_stall{30};
  for (auto& [id, group] : groups_) {
    if (!group.round) continue;
    Outstanding& round = *group.round;
    if (now > round.timeout + round.grace &&
        (!round.download || now > round.download->last_progress() + longest_stall)) {
      gave_up_ = true;
      complete(id, {{proto::FailureKind::chief_lost, {}, "the chief never decided this round"}},
               {});
    } else if (connected_ && round.download) {
      request_chunks(now, *round.download);
    } else if (connected_ && round.retry.restart_if_due(now)) {
      send_in_full(round);
    }
  }
}

void RoundClient::excuse_pause(Duration pause) {
  for (auto& [id, group] : groups_) {
    if (group.round) group.round->timeout += pause;
  }
}

void RoundClient::start_over() {
  for (auto& [id, group] : groups_) {
    if (group.round) group.round->download.reset();
  }
}

void RoundClient::fail_outstanding(const proto::Failure& failure) {
  fail_overdue(Time::max(), failure);
}

void RoundClient::fail_overdue(Time now, const proto::Failure& failure) {
  for (const auto& [id, group] : groups_) {
    if (!group.round || now < group.round->timeout) continue;
    gave_up_ = true;
    complete(id, failure, {});
  }
}

void RoundClient::complete(proto::GroupId id, std::optional<proto::Failure> failure,
                           Bytes payload) {
  Group& group = groups_.at(id);
  if (failure && failure->ends_group()) group.ended = failure;
  if (group.round) {
    proto::NamedReals reals{std::move(group.round->keys), std::move(payload)};
    if (!reals.fits()) reals.keys.reset();
    *group.round->completion = {true, std::move(failure), std::move(reals.reply),
                                std::move(reals.keys)};
  }
  group.round.reset();
  ++group.rounds_done;
}

std::vector<proto::GroupId> RoundClient::ended_groups() const {
  std::vector<proto::GroupId> ended;
  for (const auto& [id, group] : groups_) {
    if (group.ended) ended.push_back(id);
  }
  return ended;
}

std::map<proto::GroupId, std::uint64_t> RoundClient::rounds_done() const {
  std::map<proto::GroupId, std::uint64_t> done;
  for (const auto& [id, group] : groups_) done[id] = group.rounds_done;
  return done;
}

}  // namespace gatherd::core
