#include "daemon/exec/endings.h"

#include <fcntl.h>

#include <algorithm>
#include <ranges>

#include "core/clock.h"
#include "daemon/exits.h"
#include "os/chief_lock.h"
#include "os/process.h"
#include "record/late_endings.h"

namespace gatherd::cli {
namespace {

/// If no rank has connected, there has been no chief to do that.
void begin_run_if_none(const std::string& dir) {
  os::make_directories(dir);
  if (os::open_if_present(record::run_file_path(dir))) return;
  const os::Descriptor lock = os::try_chief_lock(dir);
  if (!lock) return;
  os::open_file(record::rows_path(dir), O_WRONLY | O_CREAT);
  os::replace_file(record::run_file_path(dir), record::RunFile{}.text());
}

}  // namespace

OwnAttempts::OwnAttempts(std::string dir, const Notes& notes, double began)
    : dir_(std::move(dir)),
      host_(os::this_process().host),
      run_(record::RunFile::read_unless_damaged(dir_).value_or(record::RunFile{})) {
  const auto is_own = [&](const core::SeatRecord& seat) {
    return seat.process.host == host_ && notes.ranks.contains(seat.process.pid);
  };
  for (const auto& [number, attempt] : run_.history.attempts) {
    const record::RunFile::Period& period = run_.periods.at(number);
    const bool is_going_on = !period.ended && os::has_chief(dir_);
    // A rank of another language leaves no note, and neither does one that never connects.
    const bool is_ours = notes.ranks.empty() ? period.started >= began || is_going_on
                                             : period.ended.value_or(began) >= began &&
                                                   std::ranges::any_of(attempt.seats, is_own);
    if (is_ours) attempts_.push_back(&attempt);
  }
}

void OwnAttempts::record(const std::vector<SeenExit>& exits) const {
  std::set<core::AttemptNumber> explained;
  for (const SeenExit& exit : exits) {
    if (record_if_connected(exit) || !exit.rank ||
        exit.goodbye.facts.origin == proto::ErrorFacts::Origin::stop)
      continue;
    const auto attempt = attempt_that_lacks(*exit.rank, exit);
    // Once a rank has failed, its launcher ends the others, and then itself.
    if (attempt && (explained.insert(attempt->number).second || !exit.status))
      save(*attempt, *exit.rank, exit);
  }
}

/// It goes by the pid: the code of a shell script around a rank says nothing of that rank.
bool OwnAttempts::record_if_connected(const SeenExit& exit) const {
  for (const core::AttemptHistory* attempt : std::views::reverse(attempts_)) {
    const auto seat = std::ranges::find_if(attempt->seats, [&](const core::SeatRecord& one) {
      return one.process.host == host_ && one.process.pid == exit.pid;
    });
    if (seat == attempt->seats.end()) continue;
    const bool is_news =
        exit.status &&
        (seat->state == core::SeatState::closed ||
         (seat->state == core::SeatState::lost && leaves_no_last_words(*exit.status)));
    if (is_news) save(attempt->header, static_cast<Rank>(seat - attempt->seats.begin()), exit);
    return true;
  }
  return false;
}

std::optional<core::AttemptHeader> OwnAttempts::attempt_that_lacks(Rank rank,
                                                                   const SeenExit& exit) const {
  if (attempts_.empty()) {
    const std::int32_t size = exit.world_size.value_or(1);
    if (size < 2 || rank >= size) return std::nullopt;
    const auto& earlier = run_.history.attempts;
    return core::AttemptHeader{.number = earlier.empty() ? 0 : earlier.rbegin()->first + 1,
                               .world_size = size};
  }
  // A launcher tells only of its last try, and does so after that has ended.
  const auto found = std::ranges::find_if(attempts_, [&](const core::AttemptHistory* attempt) {
    const auto& ended = run_.periods.at(attempt->header.number).ended;
    return attempt == attempts_.back() || (!exit.status && ended.value_or(exit.time) >= exit.time);
  });
  const core::AttemptHistory& attempt = **found;
  const std::int32_t size = attempt.header.world_size;
  if (exit.world_size.value_or(size) != size || rank >= size ||
      attempt.seats[static_cast<std::size_t>(rank)].state != core::SeatState::never_seen)
    return std::nullopt;
  return attempt.header;
}

void OwnAttempts::save(const core::AttemptHeader& attempt, Rank rank, const SeenExit& exit) const {
  begin_run_if_none(dir_);
  record::save_late_ending(dir_, {.attempt = attempt.number,
                                  .job = attempt.job,
                                  .world_size = attempt.world_size,
                                  .rank = rank,
                                  .time = exit.time,
                                  .goodbye = exit.goodbye});
}

}  // namespace gatherd::cli
