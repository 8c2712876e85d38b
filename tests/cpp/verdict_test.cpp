#include <random>

#include "core/chief/diagnosis/memory_findings.h"
#include "core/chief/diagnosis/pace_watch.h"
#include "os/memory.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/mesh_job.h"
#include "tests/cpp/scratch_directory.h"
#include "worker/vitals/flight_recorder.h"

namespace gatherd::test {
namespace {

using namespace std::chrono_literals;
using Axis = MeshJob::Axis;
using Way = core::Ending::Kind;

TEST_CASE("waits on a mesh lead to the rank that has stopped, or has skipped a call") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    MeshJob job(static_cast<Rank>(2 + (random() % 3)), static_cast<Rank>(2 + (random() % 3)));
    std::vector program = {Axis::row, Axis::column, Axis::world};
    std::ranges::shuffle(program, random);
    const auto odd = static_cast<Rank>(random() % job.roster.all().size());
    const bool skips = trial % 2 == 1;
    job.run(program, odd, 3 + (random() % 6), skips);
    INFO(trial);
    CHECK(gist(job.causes()) == fmt::format("{} {}", skips ? "mismatch" : "stuck", odd));
  }
}

TEST_CASE("one cause among 10,000 ranks is one finding") {
  MeshJob job(100, 100);
  job.run({Axis::row, Axis::column, Axis::world}, 6174, 3, false);
  CHECK(gist(job.causes()) == "stuck 6174");
  CHECK(job.causes()[0].text ==
        "rank 6174 has not entered all_reduce 2 of group column74, where "
        "ranks 74, 174, 274, 374, 474, 574 and 93 more have waited 40 s");
}

TEST_CASE("a pipeline's waits end at the stage that neither sends nor receives") {
  MeshJob job(1, 5);
  for (const Rank rank : {0, 1, 3, 4}) {
    job.group_of(rank, Axis::world).calls = {
        {.name = "recv", .age = 9s, .peer = rank < 2 ? rank + 1 : rank - 1}};
  }
  CHECK(gist(job.causes()) == "stuck 2");
}

TEST_CASE(
    "ranks that cannot tell their place are candidates, unless another is known to be at fault") {
  MeshJob job(1, 4);
  job.run({Axis::world}, 2, 3, false);
  job.roster[1].vitals.groups.reset();
  CHECK(gist(job.causes()) == "stuck 2");
  job.roster[2].vitals.groups.reset();
  CHECK(gist(job.causes()) == "stuck 1? 2?");
  job.roster[2].last_heard = job.now - 3s;
  CHECK(gist(job.causes()) == "frozen 2");
}

TEST_CASE("a collective of another size is laid to the minority, or to all in a tie") {
  MeshJob job(1, 4);
  for (const Rank rank : job.roster.all()) {
    job.group_of(rank, Axis::world).entered = 7;
    job.group_of(rank, Axis::world).calls = {{7, "all_reduce", rank == 3 ? "8" : "4", false, 1ms}};
  }
  job.end(0, Way::signalled, "SIGABRT", 0s);
  CHECK(gist(job.causes()) == "mismatch 3");
  job.group_of(1, Axis::world).calls[0].size = "8";
  CHECK(gist(job.causes()) == "mismatch 0? 1? 2? 3?");
}

TEST_CASE("the order of reports is not that of causes") {
  MeshJob job(1, 4);
  job.run({Axis::world}, 2, 3, false);
  for (const Rank rank : {0, 1, 3}) job.group_of(rank, Axis::world).calls[0].age = 5ms;
  job.end(0, Way::raised, "RuntimeError: Connection reset by peer", 0s);
  job.end(1, Way::raised, "its process exited with status 1", 10ms);
  job.end(3, Way::signalled, "SIGTERM", 400ms);
  CHECK(job.causes().empty());
  CHECK(gist(job.causes(true)) == "raised 0? 1? 2? 3?");
  job.end(2, Way::vanished, "", 200ms);
  CHECK(gist(job.causes()) == "died 2");
  job.end(2, Way::raised, "its process exited with status 3", 700ms);
  CHECK(gist(job.causes()) == "raised 2");
  job.end(2, Way::raised, "KeyError: 'x'", 9s);
  CHECK(gist(job.causes()) == "raised 2");
}

TEST_CASE("a rank that exits right after a call is no victim, though the call still looks open") {
  MeshJob job(2, 2);
  job.run({Axis::row, Axis::world}, 3, 3, false);
  job.group_of(3, Axis::row).calls[0] = {2, "all_reduce", "", false, 50ms};
  job.end(3, Way::raised, "its process exited with status 3", 0s);
  CHECK(gist(job.causes()) == "raised 3");
}

TEST_CASE("a watchdog's abort, and the kill that follows, do not hide a hang") {
  MeshJob job(1, 3);
  job.run({Axis::world}, 1, 3, false);
  job.end(2, Way::signalled, "SIGABRT", 0s);
  job.end(1, Way::vanished, "", 30s);
  CHECK(gist(job.causes()) == "stuck 1");
}

TEST_CASE("a job that is stopped as a whole blames no laggard") {
  MeshJob job(1, 3);
  job.run({Axis::world}, 1, 3, false);
  for (const Rank rank : job.roster.all()) job.end(rank, Way::signalled, "SIGTERM", rank * 1ms);
  CHECK(gist(job.causes()) == "stopped 0 1 2");
}

/// Every rank has enqueued the world's collectives up to 9, and finished those before `oldest`.
void enqueue_ahead(MeshJob& job, const std::vector<std::uint64_t>& oldest, core::Duration idle) {
  for (const Rank rank : job.roster.all()) {
    proto::JobGroup& world = job.group_of(rank, Axis::world);
    world.entered = 9;
    world.calls = {{oldest[rank], "all_reduce", "", false, 20s}};
    world.timeout = 10min;
    job.roster[rank].vitals.idle = std::chrono::duration_cast<std::chrono::milliseconds>(idle);
    job.roster[rank].idle_since = job.roster[rank].groups_at - idle;
  }
}

TEST_CASE("a rank whose device has stopped is found, though it has enqueued the most") {
  MeshJob job(2, 2);
  enqueue_ahead(job, {6, 6, 5, 6}, 20s);
  job.group_of(2, Axis::row).entered = 1;
  job.group_of(2, Axis::row).calls = {{1, "all_reduce", "", false, 19s}};
  CHECK(gist(job.causes()) == "stuck 2");
}

TEST_CASE("a rank that has not yet noticed a completion is not behind") {
  MeshJob job(1, 4);
  enqueue_ahead(job, {6, 6, 5, 6}, 300ms);
  CHECK(gist(job.causes()) == "stuck 0? 1? 2? 3?");
  job.group_of(1, Axis::world).entered = 5;
  job.group_of(1, Axis::world).calls[0].number = 4;
  CHECK(gist(job.causes()) == "stuck 1");
}

TEST_CASE("a dead link is laid to the members of the oldest call, and to none for certain") {
  MeshJob job(2, 2);
  enqueue_ahead(job, {6, 6, 6, 6}, 20s);
  for (const Rank rank : {2, 3}) {
    job.group_of(rank, Axis::row).entered = 1;
    job.group_of(rank, Axis::row).calls = {{1, "all_reduce", "", false, 21s}};
  }
  CHECK(gist(job.causes()) == "stuck 2? 3?");
}

TEST_CASE("ranks that are slow to exit are not stuck in a call whose end they no longer look for") {
  MeshJob job(1, 2);
  for (const Rank rank : job.roster.all()) {
    job.group_of(rank, Axis::world).entered = 7;
    job.group_of(rank, Axis::world).calls = {{7, "all_reduce", "", false, 40s}};
  }
  job.roster[0].vitals.is_exiting = true;
  CHECK(gist(job.causes()) == "stuck 0? 1?");
  job.roster[1].vitals.is_exiting = true;
  CHECK(job.causes().empty());
}

TEST_CASE("a send that its receiver awaits in vain is no mismatch") {
  MeshJob job(1, 3);
  for (const Rank rank : job.roster.all()) {
    job.roster[rank].vitals.idle = 9s;
    job.roster[rank].idle_since = job.roster[rank].groups_at - 9s;
    job.group_of(rank, Axis::world).calls = {
        {.name = rank == 0 ? "send" : "recv", .age = 9s, .peer = rank == 0 ? 1 : rank - 1}};
  }
  CHECK(gist(job.causes()) == "stuck 0? 1?");
}

TEST_CASE("an abort long before the timeout is a rank's own, and one at the timeout is not") {
  MeshJob job(1, 4);
  enqueue_ahead(job, {6, 6, 6, 6}, 20s);
  job.end(2, Way::signalled, "SIGABRT", 0s);
  CHECK(gist(job.causes()) == "died 2");
  for (const Rank rank : job.roster.all()) job.group_of(rank, Axis::world).timeout = 20s;
  CHECK(gist(job.causes()) == "stuck 0? 1? 2? 3?");
}

TEST_CASE("a death that the launcher sees first is no stop from outside") {
  MeshJob job(1, 4);
  for (const Rank rank : {1, 2, 3}) job.end(rank, Way::signalled, "SIGTERM", 0s);
  job.end(0, Way::vanished, "", 200ms);
  CHECK(gist(job.causes()) == "died 0");
  job.end(0, Way::vanished, "", 30s);
  CHECK(gist(job.causes()) == "stopped 1 2 3");
}

TEST_CASE("a receive from any source waits for one of the others") {
  const std::string dump = R"({"pg_config": {"0": {"desc": "", "ranks": "[0, 1, 2]"}}, "entries": [
    {"process_group": ["0"], "profiling_name": "gloo:recv 1<-?", "is_p2p": true,
     "collective_seq_id": 0, "time_created_ns": 0}]})";
  MeshJob job(1, 3);
  job.roster[1].vitals.groups = worker::groups_in(dump, "gloo", 40);
  CHECK(gist(job.causes()) == "stuck 0? 2?");
}

TEST_CASE("the rank that waits least is slow, and chance makes none so") {
  std::mt19937 random(2);
  const auto slow_ranks = [&](Rank size, int windows, auto share_of) {
    MeshJob job(1, size);
    core::PaceWatch watch(job.roster);
    for (int step = 1; step <= 16 * windows; ++step) {
      for (const Rank rank : job.roster.all()) {
        proto::Pace& pace = job.roster[rank].vitals.pace;
        const bool waits = std::bernoulli_distribution(share_of(rank))(random);
        pace = {pace.steps + 1, pace.waited + (waits ? 1 : 0), step};
      }
      if (const auto finding = watch.review()) return finding->ranks;
    }
    return Ranks();
  };
  for (const Rank size : {2, 3, 8, 64}) {
    CHECK(slow_ranks(size, 30, [](Rank rank) { return rank == 1 ? 0.05 : 0.7; }) == Ranks{1});
    for (const double share : {0.3, 0.5, 0.9})
      CHECK(slow_ranks(size, 8000 / size, [&](Rank /*rank*/) { return share; }).empty());
  }
}

TEST_CASE("of the ranks on a full host, the one that has grown is named") {
  MeshJob job(1, 3);
  for (const Rank rank : job.roster.all()) {
    job.roster[rank].first_resident = 100;
    job.roster[rank].memory = {rank == 1 ? 600U : 110U, 890, 1000};
  }
  CHECK(core::memory_findings(job.roster).empty());
  for (const Rank rank : job.roster.all()) job.roster[rank].memory.used = 950;
  CHECK(gist(core::memory_findings(job.roster)) == "memory 1");
}

TEST_CASE("the tightest limit counts, and cached files are free") {
  const ScratchDirectory root;
  const auto write = [&](const std::string& path, std::string_view content) {
    os::make_directories(root.path() + path.substr(0, path.rfind('/')));
    os::replace_file(root.path() + path, content);
  };
  const auto reading = [&] { return Value(os::MemoryGauge(root.path()).read().to_dict()); };
  const auto of = [](const char* what, int used, int limit) {
    return Value(Dict{{"resident", 0}, {"used", used}, {"limit", limit}, {"of", what}});
  };
  write("/proc/meminfo", "MemTotal:  100 kB\nMemFree: 1 kB\nMemAvailable:  60 kB\n");
  write("/proc/self/cgroup", "4:memory:/slurm/job\n0::/pod/trainer\n");
  write("/sys/fs/cgroup/pod/trainer/memory.max", "max\n");
  CHECK(reading() == of("host", 40960, 102400));
  write("/sys/fs/cgroup/pod/memory.max", "9000\n");
  write("/sys/fs/cgroup/pod/memory.current", "8000\n");
  write("/sys/fs/cgroup/pod/memory.stat", "anon 5000\ninactive_file 1000\nactive_file 2000\n");
  CHECK(reading() == of("cgroup", 5000, 9000));
  write("/sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "7000\n");
  write("/sys/fs/cgroup/memory/slurm/job/memory.usage_in_bytes", "6900\n");
  write("/sys/fs/cgroup/memory/slurm/job/memory.stat", "active_file 9\ntotal_active_file 400\n");
  CHECK(reading() == of("cgroup", 6500, 7000));
}

TEST_CASE("a recorder's dump gives each group's place, and a peer as a rank of the job") {
  const std::string dump =
      os::read_file(GATHERD_SOURCE_DIR "/tests/fuzz/inputs/recorder_dumps/blocked.json", 1 << 20)
          .value_or("");
  CHECK(worker::motion_in(dump).is_waiting);
  const proto::JobGroups groups = worker::groups_in(dump, "gloo", 1.8e9);
  REQUIRE(groups.size() == 2);
  CHECK((groups[0].label == "default_pg" && groups[0].entered == 2));
  const proto::JobCall& open = groups[0].calls.at(1);
  CHECK((open.name == "all_reduce" && open.size == "400 x Float" && !open.is_finished));
  // A later call has the same time, and ages tell the order.
  CHECK(open.age == 10s + 1ms);
  CHECK(proto::ranks_in(groups[1].members, 3) == Ranks{1, 2});
  CHECK(groups[1].calls.at(0).peer == 2);
  CHECK(!error_text([] { worker::groups_in(R"({"pg_config": [1]})", "gloo", 0); }).empty());
}

}  // namespace
}  // namespace gatherd::test
