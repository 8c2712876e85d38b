#include "core/chief/membership/admission.h"

#include <fmt/format.h>

#include "base/text.h"
#include "core/wording.h"

namespace gatherd::core {
namespace {

using Kind = Admission::Kind;

Admission refuse(std::string reason) { return {.kind = Kind::refuse, .reason = std::move(reason)}; }

/// A launch may be named by PyTorch's `HOST:PORT`, which the host itself may spell as loopback.
bool is_same_launch(std::string_view a, std::string_view b) {
  const auto is_loopback = [](std::string_view job) {
    return job.starts_with("localhost:") || job.starts_with("127.0.0.1:");
  };
  const auto port = [](std::string_view job) { return job.substr(job.rfind(':') + 1); };
  return a == b || ((is_loopback(a) || is_loopback(b)) && port(a) == port(b));
}

bool is_same_process(const proto::Process& a, const proto::Process& b) {
  return a.pid != 0 && a.pid == b.pid && a.start_ticks == b.start_ticks && a.host == b.host;
}

const Seat* seat_for(const Membership& attempt, const proto::Hello& hello) {
  return hello.rank < attempt.roster.size() ? &attempt.roster[hello.rank] : nullptr;
}

/// The worker names an attempt in which no seat is its own: the last chief died before it
/// recorded the admission, or this is another run's chief.
Admission judge_returning(const proto::Hello& hello, AttemptNumber number,
                          const Memberships& attempts, AttemptNumber next_attempt) {
  if (number >= next_attempt) return {.kind = Kind::resume_unknown, .attempt = number};
  if (const auto found = attempts.find(number); found != attempts.end()) {
    const AttemptHeader& header = found->second.header;
    if (header.world_size == hello.world_size && is_same_launch(header.job, hello.job) &&
        found->second.roster[hello.rank].state == SeatState::never_seen) {
      return {.kind = Kind::join, .attempt = number};
    }
  }
  return refuse(fmt::format("attempt {} of this run has no place for this rank {}; start it anew",
                            number, hello.rank));
}

/// A process that is older than the failure was launched with the rank that failed.
bool is_open_to(Time now, const proto::Hello& hello, const Roster& roster) {
  return !roster.sealed ||
         (roster.failed_early_at && hello.age && *hello.age > now - *roster.failed_early_at);
}

std::optional<Admission> judge_obstacle(Time now, const proto::Hello& hello, Time since,
                                        const Membership& attempt, const ChiefSettings& settings) {
  const Roster& roster = attempt.roster;
  if (!is_same_launch(attempt.header.job, hello.job)) {
    const auto alive = roster.first_connected();
    if (!alive) return std::nullopt;
    const std::string obstacle = fmt::format("another launch, {}, still has live ranks here: {}",
                                             quote(attempt.header.job), roster.name(*alive));
    const bool proven =
        roster.last_heard > since && std::ranges::any_of(roster.all(), [&](Rank rank) {
          return roster[rank].state == SeatState::connected && roster[rank].last_heard > since;
        });
    if (!proven) return Admission{.kind = Kind::wait, .reason = obstacle};
    return refuse(obstacle + ". Stop that launch, or give this one a directory of its own");
  }
  const Seat* seat = seat_for(attempt, hello);
  if (seat == nullptr || seat->state != SeatState::connected) return std::nullopt;
  const std::string obstacle = roster.name(hello.rank) + " is still connected";
  if (now - since <= settings.heartbeat_timeout) {
    return Admission{.kind = Kind::wait, .reason = obstacle};
  }
  return refuse(obstacle + ". Give each process its own rank, or stop the one that holds this");
}

}  // namespace

std::string descriptor_shortage(std::int32_t world_size, std::int64_t connection_limit) {
  if (world_size <= connection_limit) return {};
  return fmt::format(
      "the chief needs an open-file limit of {} for {} ranks, and cannot raise its own beyond {}; "
      "raise the hard limit (ulimit -Hn)",
      world_size + spare_descriptors, world_size, connection_limit + spare_descriptors);
}

bool has_descriptors_for_lanes(std::int32_t world_size, std::int64_t connection_limit) {
  // A lane takes two, and one more for a while after its rank has died.
  return world_size + (3 * std::min<std::int64_t>(world_size, limits::lanes)) <= connection_limit;
}

Admission judge(Time now, const proto::Hello& hello, Time since, const Memberships& attempts,
                AttemptNumber next_attempt, const ChiefSettings& settings) {
  for (const auto& [number, attempt] : attempts) {
    const Seat* seat = seat_for(attempt, hello);
    if (seat != nullptr && seat->incarnation == hello.incarnation) {
      return {.kind = Kind::join, .attempt = number};
    }
  }
  if (settings.world_size && *settings.world_size != hello.world_size) {
    return refuse(fmt::format(
        "the world size is {} on this rank and {} on the chief; change one of them (--world-size)",
        hello.world_size, *settings.world_size));
  }
  if (std::string shortage = descriptor_shortage(hello.world_size, settings.connection_limit);
      !shortage.empty() && (!hello.expects_relays || settings.relays == RelayUse::off)) {
    return refuse(std::move(shortage));
  }
  if (hello.attempt) return judge_returning(hello, *hello.attempt, attempts, next_attempt);

  for (const auto& [number, attempt] : attempts) {
    if (auto admission = judge_obstacle(now, hello, since, attempt, settings)) return *admission;
  }
  if (attempts.empty()) return {.kind = Kind::open_next};
  for (const auto& [number, attempt] : attempts) {
    if (is_open_to(now, hello, attempt.roster) && is_same_launch(attempt.header.job, hello.job) &&
        attempt.roster.size() == hello.world_size &&
        attempt.roster[hello.rank].state == SeatState::never_seen) {
      return {.kind = Kind::join, .attempt = number};
    }
  }
  const Membership& newest = attempts.rbegin()->second;
  const Roster& roster = newest.roster;
  if (roster.sealed || !is_same_launch(newest.header.job, hello.job))
    return {.kind = Kind::open_next};
  if (const Seat* seat = seat_for(newest, hello);
      seat != nullptr && seat->state != SeatState::never_seen) {
    const bool loops =
        roster.size() == hello.world_size && is_same_process(seat->process, hello.process);
    return {.kind = loops ? Kind::open_ahead : Kind::open_next};
  }
  const auto alive = roster.first_connected();
  if (!alive) return {.kind = Kind::open_next};
  return refuse(fmt::format("the world size is {} on this rank and {} on {}; all must agree",
                            hello.world_size, roster.size(), roster.name(*alive)));
}

}  // namespace gatherd::core
