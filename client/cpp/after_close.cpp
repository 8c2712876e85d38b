#include "client/cpp/after_close.h"

#include "chief/finding_command.h"
#include "chief/options.h"
#include "launch/chief_file.h"
#include "os/per_process.h"
#include "record/late_endings.h"

namespace gatherd::client {
namespace {

using namespace std::chrono_literals;

struct LastClose {
  std::mutex mutex;
  std::optional<worker::Departure> departure;
  /// With its time.
  std::optional<std::pair<proto::Goodbye, double>> expected;
};

void save_ending(const worker::Departure& departure, proto::Goodbye goodbye, double time) try {
  const proto::Hello& hello = departure.hello;
  const bool is_own = goodbye.facts.origin == proto::ErrorFacts::Origin::own;
  record::save_late_ending(departure.dir, {.attempt = hello.attempt.value_or(0),
                                           .world_size = hello.world_size,
                                           .rank = hello.rank,
                                           .incarnation = hello.incarnation,
                                           .time = time,
                                           .goodbye = std::move(goodbye),
                                           .dropped_calls = departure.dropped_calls,
                                           .may_lack_last_calls = departure.may_lack_last_calls});
  // Each rank that does this reads what all have saved.
  constexpr Rank most_ranks_that_fold = 16;
  if (hello.rank >= most_ranks_that_fold && (!is_own || hello.world_size > 1024)) return;
  // A chief that has withdrawn its address is about to let go of the directory.
  const std::vector<std::string> findings = record::fold_late_endings_if_unserved(
      departure.dir, launch::ChiefFile::exists(departure.dir) ? 0s : 1s);
  if (!findings.empty()) chief::run_finding_command(chief::load_options({}).on_finding, findings);
} catch (const std::exception& error) {
  os::warn(std::string("the record will not say how this rank ended: ") + error.what());
}

std::optional<worker::Departure> last_departure() {
  auto& last = os::per_process<LastClose>();
  const std::lock_guard lock(last.mutex);
  return last.departure;
}

}  // namespace

void note_close(const worker::Departure& departure) {
  forget_close();
  if (departure.has_failed) return;
  if (!departure.was_confirmed) save_ending(departure, {}, os::wall_time());
  if (departure.is_at_a_prompt) return;
  auto& last = os::per_process<LastClose>();
  const std::lock_guard lock(last.mutex);
  last.departure = departure;
}

void forget_close() {
  auto& last = os::per_process<LastClose>();
  const std::lock_guard lock(last.mutex);
  last.departure.reset();
  last.expected.reset();
}

void expect_failure(const proto::Goodbye& goodbye) {
  auto& last = os::per_process<LastClose>();
  const std::lock_guard lock(last.mutex);
  last.expected = {goodbye, os::wall_time()};
}

void note_failure(const proto::Goodbye& goodbye) {
  auto& last = os::per_process<LastClose>();
  std::unique_lock lock(last.mutex);
  const auto departure = std::exchange(last.departure, {});
  const auto [told, time] = last.expected.value_or(std::pair(goodbye, os::wall_time()));
  lock.unlock();
  if (departure) save_ending(*departure, told, time - Seconds(told.age).count());
}

void note_fatal_signal(int signal) {
  if (const auto departure = last_departure())
    note_failure(worker::goodbye_for_signal(signal, departure->describe_stack));
}

}  // namespace gatherd::client
