#include "core/chief/diagnosis/inquiry.h"

#include <set>

#include "os/process.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/mesh_job.h"
#include "tests/cpp/pausing_job.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("ranks that time out together lose no evidence to the question that the first raises") {
  MeshJob job(2, 2);
  job.run({MeshJob::Axis::row, MeshJob::Axis::column, MeshJob::Axis::world}, 1, 3, true);
  core::Effects out;
  core::Inquiry inquiry(job.roster, out, 30s, {});
  for (const Rank rank : {2, 0, 1, 3}) {
    job.end(rank, core::Ending::Kind::raised, "gloo/transport: timed out", {});
    inquiry.note_departure(job.now, rank);
    inquiry.advance(job.now, core::Inquiry::Trouble::failure, {});
  }
  CHECK(gist(job.causes(true)) == "mismatch 1");

  // Nor is a victim to blame if its evidence never came.
  job.roster[0].vitals.groups.reset();
  CHECK(gist(job.causes(true)) == "raised 0? 1? 2? 3?");
}

/// Rank 0 holds up the others, and the chief asks all of them about it.
class HoldUp {
 public:
  explicit HoldUp(bool is_busy, Rank size = 3) : job(1, size), idle(size) {
    job.run({MeshJob::Axis::world}, 0, 3, false);
    for (const Rank rank : job.roster.all())
      places.push_back(job.roster[rank].vitals.groups.value_or(proto::JobGroups()));
    if (is_busy) job.roster[0].effort.since_work = 0ms;
  }

  /// Each rank answers a question after `delay`. Returns the verdicts that were ever given.
  std::set<std::string> pass(core::Duration time, core::Duration delay = {}) {
    std::set<std::string> verdicts;
    for (const core::Time end = now_ + time; now_ < end; now_ += core::tick) {
      for (const Rank rank : job.roster.all()) job.roster[rank].last_heard = now_;
      if (answers_due_ && now_ >= *answers_due_) answer();
      inquiry_.advance(now_, core::Inquiry::Trouble::hold_up, {});
      if (!inquiry_.causes().empty()) verdicts.insert(gist(inquiry_.causes()));
      const auto survey = take_survey(out_);
      if (!survey) continue;
      survey_ = *survey;
      answers_due_ = now_ + delay;
      ++surveys;
    }
    return verdicts;
  }

  [[nodiscard]] bool is_a_pause() const { return inquiry_.is_a_pause(); }
  void hear_that_it_moved(Rank rank) { job.roster[rank].note_vitals(now_, {.progress = ++moves_}); }

  MeshJob job;
  std::vector<proto::JobGroups> places;
  std::vector<proto::Milliseconds> idle;
  int surveys = 0;

 private:
  void answer() {
    answers_due_.reset();
    for (const Rank rank : job.roster.all()) {
      job.roster[rank].note_vitals(now_,
                                   {.progress = 1, .idle = idle[rank], .groups = places[rank]});
      inquiry_.take(now_, rank, {.survey = survey_});
    }
  }

  core::Effects out_;
  core::Inquiry inquiry_{job.roster, out_, 30s, {}};
  core::Time now_ = job.now;
  std::optional<core::Time> answers_due_;
  std::uint64_t survey_ = 0;
  std::uint64_t moves_ = 1;
};

using Verdicts = std::set<std::string>;

TEST_CASE("a hold-up that ends is not laid to the victim whose heartbeat is the first to say so") {
  const bool is_busy = GENERATE(true, false);
  const core::Duration length = GENERATE(500ms, 5s);
  HoldUp hold_up(is_busy);
  const Verdicts cause = {is_busy ? "busy 0" : "stuck 0"};
  CHECK(hold_up.pass(length) == cause);
  for (proto::JobGroups& groups : hold_up.places)
    groups[2].calls = {{groups[2].entered = 4, "all_reduce", "", true, 1ms}};
  hold_up.hear_that_it_moved(0);
  hold_up.hear_that_it_moved(1);
  CHECK(std::ranges::includes(cause, hold_up.pass(1s)));
  hold_up.hear_that_it_moved(2);
  hold_up.pass(1s);
  CHECK(hold_up.pass(1s).empty());
}

TEST_CASE("a call that all have entered is stuck only once the last has been in it for long") {
  const bool has_last_finished = GENERATE(false, true);
  HoldUp hold_up(false);
  hold_up.places[0][2].entered = 4;
  hold_up.places[0][2].calls = {{4, "all_reduce", "", has_last_finished, 10ms}};
  hold_up.idle = {10ms, 40s, 40s};
  CHECK(hold_up.pass(29s).empty());
  CHECK(hold_up.is_a_pause());
  CHECK(hold_up.pass(2s) == Verdicts{has_last_finished ? "stuck 1? 2?" : "stuck 0? 1? 2?"});
  CHECK(!hold_up.is_a_pause());
}

TEST_CASE("a call that one rank has finished was entered by all, whatever they said just before") {
  HoldUp hold_up(true, 4);
  hold_up.places[3][2].calls[0].is_finished = true;
  hold_up.idle = {40s, 40s, 40s, 0s};
  CHECK(hold_up.pass(2s).empty());
}

unsigned long seeds() { return std::stoul(os::variable("GATHERD_SEEDS").value_or("2000")); }

TEST_CASE("a pause is never a fault, whenever it ends and however late the chief hears of that") {
  unsigned long found_busy = 0;
  for (unsigned seed = 0; seed < seeds(); ++seed) {
    const std::string found = PausingJob(seed, seed % 2 == 0 ? 5s : 30s, {}).run();
    INFO("seed " << seed << ": " << found);
    CHECK((found.empty() || found == "busy"));
    found_busy += found.empty() ? 0 : 1;
  }
  CHECK(found_busy > seeds() / 10);
}

TEST_CASE("a hang that follows a pause is laid to the rank that hangs, and to no other first") {
  for (unsigned seed = 0; seed < seeds(); ++seed) {
    const auto hung = static_cast<Rank>(seed % 4);
    INFO("seed " << seed);
    CHECK(PausingJob(seed, 30s, hung).run() == fmt::format("stuck {}", hung));
  }
}

TEST_CASE("a busy rank that stops is stuck, however long the ranks take to answer") {
  const core::Duration delay = GENERATE(0s, 3s);
  HoldUp hold_up(true);
  CHECK(hold_up.pass(5s, delay) == Verdicts{"busy 0"});
  hold_up.job.roster[0].effort.since_work = 1min;
  hold_up.pass(5s, delay);
  CHECK(hold_up.pass(5s, delay) == Verdicts{"stuck 0"});
  CHECK(hold_up.surveys == 2);
}

}  // namespace
}  // namespace gatherd::test
