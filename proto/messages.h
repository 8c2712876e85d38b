#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gatherd/value.h"
#include "proto/call.h"
#include "proto/ending.h"
#include "proto/failure.h"
#include "proto/key_set.h"
#include "proto/relay_messages.h"
#include "proto/vitals.h"

/// The messages of the wire. README.md in this folder specifies each field.
namespace gatherd::proto {

inline constexpr std::uint8_t wire_version = 1;

using Milliseconds = std::chrono::milliseconds;
/// Ten years: stands in for "no deadline" without overflowing a clock.
inline constexpr Milliseconds longest_wait = std::chrono::hours(24 * 3650);

/// The last step of each phase.
using StepsByPhase = std::map<std::string, std::int64_t, std::less<>>;

struct RoundId {
  std::uint32_t attempt = 0;
  GroupId group = whole_job;
  std::uint64_t round = 0;

  friend bool operator==(const RoundId&, const RoundId&) = default;
};

struct Process {
  std::string host{};
  std::int64_t pid = 0;
  /// Equal for processes that see the same pids. Empty if unknown.
  std::string pid_space{};
  /// Tells this process from a later one with its pid.
  std::uint64_t start_ticks = 0;
};

struct Hello {
  Rank rank = 0;
  std::int32_t world_size = 1;
  /// Random, and the same on every connection of one worker.
  std::string incarnation{};
  std::string job{};
  std::string rank_source{};
  Process process{};
  /// Set by a worker that was admitted before.
  std::optional<std::uint32_t> attempt{};
  /// Groups in which this worker got `RankLost` or `ChiefLost`.
  std::vector<GroupId> ended_groups{};
  /// Whether its logged calls say when it has gone back.
  bool tells_passes = false;
  /// The name of a guest, which has no rank and no size.
  std::optional<std::string> guest{};
  /// How long ago its process started.
  std::optional<Milliseconds> age{};
  /// It comes by a lane, and so has lost no connection.
  bool is_on_lane = false;
  /// It understands a relay's `RelayTerms`.
  bool knows_relays = false;
  /// The ranks of its job on other hosts will come through relays.
  bool expects_relays = false;
  /// What the rank runs: `command`, `git_commit` and `versions`, as far as it knows them.
  Dict program{};
};

struct Welcome {
  std::uint32_t attempt = 0;
  /// Random, and new at each start of a chief.
  std::string chief_id{};
  Process process{};
  std::string dir{};
  Milliseconds heartbeat_timeout{};
  Milliseconds patience{};
  /// False for a program's own chief, which gets each payload whole.
  bool accepts_key_sets = false;
  /// For the transport: how to get a lane, if one is to be had.
  std::string lane{};
  /// The last step of the phase `auto` in earlier attempts, after which `gatherd exec` may go on.
  std::optional<std::int64_t> last_auto_step{};
  /// It will ask for `Figures`.
  bool watches_machines = false;
};

struct Refusal {
  std::string reason{};
};

/// The chief does not know this connection.
struct Reintroduce {};

/// A warning for the worker's user.
struct Notice {
  std::string text{};
};

struct Goodbye {
  /// Why the rank leaves early. Empty for a clean close.
  std::string error{};
  /// The signal that is about to end its process, such as "SIGABRT".
  std::string signal{};
  ErrorFacts facts{};
  std::optional<Place> place{};
  /// How long ago the rank began to end. It first gathers evidence, and sends what it has logged.
  Milliseconds age{};
};

struct Farewell {
  bool chief_stops = false;
};

struct Contribution {
  RoundId id{};
  GroupSpec group{};
  Call call{};
  Milliseconds timeout{};
  double time = 0;
  /// The caller's file and line.
  std::string site{};
  /// Why the call failed on this rank, if it did.
  std::string problem{};
  /// If this is more than `payload` holds, `payload` is empty and the chief fetches it.
  std::uint64_t size = 0;
  Bytes payload{};
  /// If not 0, the payload has no names, as they are those of the sender's key set of this number.
  std::uint64_t key_set = 0;
  /// That set, unless the chief is thought to know it.
  SharedKeySet keys{};
  /// If set, it travels instead of the group's ranks. If empty, the chief is thought to know
  /// them.
  std::optional<std::vector<RankRun>> runs{};

  /// If it has a key set.
  [[nodiscard]] bool may_be_repeated() const {
    return !call.step && problem.empty() && !payload.empty();
  }
};

/// Stands for the sender's contribution to `first_round` of the same group, with other values.
struct Repeat {
  RoundId id{};
  std::uint64_t key_set = 0;
  std::uint64_t first_round = 0;
  Bytes payload{};
};

/// The receiver has ignored this round's contribution or batch, and wants it again in full.
struct UnknownKeys {
  RoundId id{};
};

struct Ack {
  RoundId id{};
  std::optional<Failure> failure{};
  /// As in `Contribution`; here the worker fetches.
  std::uint64_t size = 0;
  Bytes payload{};
};

struct Fetch {
  RoundId id{};
  std::uint64_t offset = 0;
};

struct Chunk {
  RoundId id{};
  std::uint64_t offset = 0;
  Bytes data{};
};

struct Losses {
  std::uint64_t dropped_calls = 0;
  std::uint64_t skipped_values = 0;

  friend bool operator==(const Losses&, const Losses&) = default;
};

struct Ping {
  std::string last_call{};
  Milliseconds last_call_age{};
  Losses losses{};
  std::string last_loss{};
  /// For each group, how many rounds' outcomes the worker has.
  std::map<GroupId, std::uint64_t> rounds_done{};
};

/// A logged call is in the record if its batch's round is below `recorded_batches` and its step
/// is at most its phase's entry in `recorded_steps`.
struct Pong {
  std::uint64_t recorded_batches = 0;
  StepsByPhase recorded_steps{};
};

struct Latest {
  std::string phase{};
  /// An encoded dict.
  Bytes row{};
};

/// From a viewer, which needs no `Hello`. The `Report` that answers has the same `id`.
struct StatusQuery {
  enum class Stacks : std::uint8_t { leave_out, collect, ask_anew };

  std::uint64_t id = 0;
  Stacks stacks = Stacks::leave_out;
};

/// A position in one of a run directory's files, which stays valid when the file is rotated.
struct FilePosition {
  /// 0 stands for the oldest file.
  std::uint64_t file = 0;
  std::uint64_t offset = 0;
};

/// From a viewer: asks for the next whole lines of the record, or of the chief's log.
struct ExcerptQuery {
  std::uint64_t id = 0;
  bool of_log = false;
  /// Includes a last line that has no end, as nobody will finish it.
  bool to_the_end = false;
  /// If set, it starts this many entries before the end, and not at `from`.
  std::optional<std::int64_t> last_entries{};
  FilePosition from{};
};

struct Report {
  std::uint64_t id = 0;
  /// An encoded dict.
  Bytes content{};
};

struct StackRequest {
  std::uint64_t survey = 0;
};

struct Stack {
  std::uint64_t survey = 0;
  /// If not, `text` says why.
  bool is_known = false;
  std::string text{};
  std::optional<Place> place{};
};

/// All of a rank's config so far.
struct Config {
  Dict values{};
};

/// The job has hung for `stop_after`, and the rank is to end its process.
struct EndOrder {
  static constexpr int exit_code = 124;

  /// Ranks that do not answer. They may be stopped, and then need a SIGCONT to get this.
  std::vector<Process> silent{};
};

/// A message's index here is its type on the wire.
using Message =
    std::variant<Hello, Welcome, Refusal, Reintroduce, Notice, Goodbye, Farewell, Contribution, Ack,
                 Fetch, Chunk, Ping, Pong, Latest, StatusQuery, ExcerptQuery, Report, StackRequest,
                 Stack, Config, Vitals, UnknownKeys, RelayHello, RelayTerms, Bundle, Folded, Death,
                 FiguresRequest, Figures, EndOrder, Repeat>;

}  // namespace gatherd::proto
