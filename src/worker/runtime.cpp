#include "worker/runtime.h"

#include <fmt/format.h>

#include <csignal>

#include "base/text.h"
#include "core/senders.h"
#include "core/wording.h"
#include "launch/under_exec.h"
#include "os/process.h"
#include "transport/secret.h"
#include "worker/vitals/sampler.h"

namespace gatherd::worker {
namespace {

using namespace std::chrono_literals;
using os::now;

/// The record keeps only that of the lowest rank, and some more are asked in case rank 0 never
/// comes.
constexpr Rank ranks_that_tell_program = 16;

Link::Options link_options(const launch::Placement& placement, bool strict, bool expects_relays,
                           const LanguageHooks& hooks, std::shared_ptr<VitalsKeeper> vitals) {
  const bool tells_program = !placement.guest && placement.rank < ranks_that_tell_program;
  return {.hello = {.rank = placement.rank,
                    .world_size = placement.world_size,
                    .incarnation = transport::random_hex(12),
                    .job = placement.job,
                    .rank_source = placement.source,
                    .process = os::this_process(),
                    .tells_passes = true,
                    .guest = placement.guest,
                    .age = os::own_age(),
                    .expects_relays = expects_relays,
                    .program = tells_program ? hooks.program : Dict()},
          .may_drop = !strict,
          .log_source = hooks.log_source,
          .vitals = std::move(vitals),
          .describe_stack = hooks.describe_stack};
}

std::shared_ptr<VitalsKeeper> vitals_for(const launch::Placement& placement,
                                         const LanguageHooks& hooks) {
  if (placement.guest) return nullptr;
  return std::make_shared<VitalsKeeper>(VitalsKeeper::Options{
      .rank = placement.rank,
      .world_size = placement.world_size,
      .trusts_recorders = !hooks.framework || hooks.framework->rank == placement.rank,
      .log_source = hooks.log_source,
      .glance = hooks.glance});
}

launch::Placement placement_of(const ConnectOptions& options, const LanguageHooks& hooks) {
  if (!hooks.guest) return launch::find_placement(options, hooks.framework);
  proto::validate_name("a guest's name", *hooks.guest);
  return {.rank = core::some_guest, .guest = hooks.guest};
}

proto::Milliseconds since(core::Time time) {
  return std::chrono::floor<proto::Milliseconds>(now() - time);
}

}  // namespace

proto::Milliseconds checked_timeout(std::string_view what, Seconds seconds) {
  if (!(seconds.count() > 0)) {
    throw InvalidArgument(
        fmt::format("{} is {}, and must be above 0 seconds", what, seconds.count()));
  }
  return std::chrono::ceil<proto::Milliseconds>(core::to_duration(seconds));
}

std::shared_ptr<Runtime> Runtime::open(const ConnectOptions& options, const LanguageHooks& hooks) {
  checked_timeout("timeout", options.timeout);
  const auto connect_timeout = checked_timeout("connect_timeout", options.connect_timeout);
  std::shared_ptr<Runtime> runtime(new Runtime(options, hooks), [](Runtime* ending) {
    if (!ending->in_forked_child()) delete ending;
  });
  if (!hooks.connects_in_background) runtime->await_admission(connect_timeout, false);
  if (runtime->vitals_) begin_sampling(runtime->vitals_);
  return runtime;
}

Runtime::Runtime(const ConnectOptions& options, const LanguageHooks& hooks)
    : check_interrupt_(hooks.check_interrupt),
      describe_stack_(hooks.describe_stack),
      note_close_(hooks.note_close),
      is_at_a_prompt_(hooks.is_at_a_prompt),
      placement_(placement_of(options, hooks)),
      fork_generation_(os::fork_generation()),
      locator_(options, placement_, hooks.installed_program, hooks.meeting_point),
      vitals_(vitals_for(placement_, hooks)),
      shared_(link_options(placement_, options.strict, locator_.expects_relays(), hooks, vitals_),
              check_interrupt_),
      machine_(shared_.machine()),
      thread_(shared_, locator_, [this](const std::string& text) { warn(text); }) {}

Runtime::~Runtime() {
  try {
    close({});
  } catch (...) {
    // Only an interrupt gets here, and the thread has stopped all the same.
    os::warn("close was interrupted");
  }
}

bool Runtime::in_forked_child() const { return os::fork_generation() != fork_generation_; }

void Runtime::check_interrupt() const {
  if (check_interrupt_ != nullptr) check_interrupt_();
}

void Runtime::warn(const std::string& text) const {
  os::warn(fmt::format("{}: {}", placement_.title(), text));
}

void Runtime::require_usable() const {
  if (in_forked_child()) {
    throw Error("this worker belongs to the parent process; a forked child cannot use it");
  }
  if (closing_) throw Error("this worker is closed");
}

template <class Condition>
bool Runtime::wait_for_chief(Lock& lock, core::Stopwatch waited, Condition condition) {
  shared_.receive_until(lock, [&] {
    const core::Duration elapsed = waited.elapsed(now());
    const auto lost = machine_.chief_lost_since();
    return condition() || stopped_ || elapsed >= machine_.heartbeat_timeout() ||
           (lost && now() >= *lost + 2900ms && elapsed >= 500ms);
  });
  return condition();
}

proto::Welcome Runtime::await_admission(core::Duration timeout, bool is_quiet) {
  require_usable();
  core::Stopwatch waited(now());
  core::Duration next_warning = is_quiet ? timeout : 3s;
  bool has_told_news = is_quiet;
  Lock lock = shared_.lock();
  const launch::Search& search = shared_.link().last_search();
  const auto settled = [&] {
    return shared_.link().has_settled() || machine_.refusal() || thread_.set_up_error();
  };
  while (!settled()) {
    shared_.wait_until(lock, [&] {
      return settled() || waited.elapsed(now()) >= std::min(next_warning, timeout) ||
             (search.is_news && !has_told_news);
    });
    const core::Duration elapsed = waited.elapsed(now());
    if (settled() || machine_.welcome()) break;
    const std::string text =
        fmt::format("{} for {}{}", core::duration_text(elapsed), search.awaited,
                    placement_.guest ? ", and for a job to run there" : "");
    if (elapsed >= timeout)
      throw Timeout(fmt::format("{} could not connect: it waited {}", placement_.title(), text));
    warn("has waited " + text);
    has_told_news = search.is_news;
    next_warning = elapsed + 60s;
  }
  if (const auto& welcome = machine_.welcome()) {
    if (dir_.empty()) dir_ = welcome->dir;
    return *welcome;
  }
  if (const auto& refusal = machine_.refusal()) {
    throw Refused(fmt::format("{} was refused: {}", placement_.title(), *refusal),
                  placement_.guest ? Ranks() : Ranks{placement_.rank});
  }
  std::rethrow_exception(thread_.set_up_error());
}

std::shared_ptr<const core::Completion> Runtime::start(proto::Contribution&& contribution) {
  require_usable();
  proto::validate(contribution.call);
  contribution.time = os::wall_time();
  Lock lock = shared_.lock();
  try {
    shared_.receive_until(
        lock, [&] { return stopped_ || !machine_.rounds().outstanding(contribution.id.group); });
  } catch (...) {
    // The other members make this call, so it must use up its round, or all later ones would be
    // off.
    if (!lock.owns_lock()) lock.lock();
    contribution.payload = {};
    contribution.problem = "it was interrupted while it waited for the group's earlier call";
    machine_.fail_next_round(now(), std::move(contribution));
    hurry();
    throw;
  }
  require_usable();
  // The chief will fetch it, perhaps while no caller waits.
  if (contribution.payload.size() > limits::inline_payload_bytes) hurry();
  auto round = machine_.start_round(now(), std::move(contribution));
  shared_.pump_until([] { return true; });
  return round;
}

Bytes Runtime::wait(const core::Completion& round) {
  if (in_forked_child()) require_usable();
  Lock lock = shared_.lock();
  const VitalsKeeper::Waiting waiting(vitals_.get());
  shared_.receive_until(lock, [&] { return round.done || stopped_; });
  if (!round.done) throw Error("this worker was closed before the round ended");
  if (!round.failure) return round.payload;
  using Kind = proto::FailureKind;
  if (const Kind kind = round.failure->kind;
      kind == Kind::timeout || kind == Kind::rank_lost || kind == Kind::mismatch)
    peers_failure_ = round.failure->message.substr(0, 40);
  round.failure->raise();
}

bool Runtime::is_done(const core::Completion& round) {
  if (in_forked_child()) return true;
  const Lock lock = shared_.lock();
  if (!round.done) shared_.pump();
  return round.done || stopped_;
}

void Runtime::require_chief() {
  require_usable();
  const Lock lock = shared_.lock();
  const auto lost = machine_.chief_lost_since();
  if (lost && now() - *lost > machine_.heartbeat_timeout()) machine_.chief_lost().raise();
}

bool Runtime::flush() {
  if (in_forked_child()) return true;
  Lock lock = shared_.lock();
  const core::LogQueue& queue = machine_.log_queue();
  std::uint64_t logged = 0;
  if (!stopped_) {
    logged = shared_.link().take_logged_calls();
    machine_.advance(now());
    shared_.pump();
  }
  logged += queue.pushed();
  return wait_for_chief(lock, core::Stopwatch(now()),
                        [&] { return queue.delivered_through() >= logged; });
}

void Runtime::forbid_dropping() {
  const Lock lock = shared_.lock();
  machine_.log_queue().forbid_dropping();
}

void Runtime::set_config(Dict config) {
  const Lock lock = shared_.lock();
  machine_.set_config(std::move(config));
}

Bytes Runtime::latest(std::string_view phase) {
  if (in_forked_child()) return {};
  const Lock lock = shared_.lock();
  return machine_.latest(phase);
}

void Runtime::close(proto::Goodbye goodbye) {
  if (in_forked_child()) return;
  Lock lock = shared_.lock();
  if (closing_.exchange(true)) {
    // The first may be further down this very stack, if a signal handler calls.
    wait_for_chief(lock, core::Stopwatch(now()), [&] { return stopped_ || machine_.farewell(); });
    return;
  }
  // A rank whose exit takes long has left by now, and the chief hears of no failure.
  const bool has_failed = !goodbye.error.empty() && !machine_.farewell();
  std::exception_ptr interrupt;
  try {
    if (machine_.welcome()) say_goodbye(lock, std::move(goodbye));
  } catch (...) {
    interrupt = std::current_exception();
    if (!lock.owns_lock()) lock.lock();
  }
  if (machine_.welcome()) machine_.abandon(now());
  shared_.pump();
  const bool was_a_rank = machine_.welcome() && !placement_.guest;
  const bool was_confirmed = machine_.farewell() || machine_.refusal();
  const Departure departure{dir_,
                            machine_.hello(),
                            has_failed,
                            was_confirmed,
                            machine_.dropped_calls(),
                            !was_confirmed && machine_.log_queue().bytes() > 0,
                            is_at_a_prompt_,
                            describe_stack_};
  lock.unlock();
  stop();
  if (was_a_rank && note_close_ != nullptr) note_close_(departure);
  if (interrupt) std::rethrow_exception(interrupt);
}

void Runtime::tell_last_place(Lock& lock, bool is_for_signal) {
  if (!vitals_ || std::exchange(has_told_last_place_, true)) return;
  lock.unlock();
  vitals_->hurry_report();
  vitals_->ask_for_groups();
  const bool has_answered = vitals_->await_groups(1s);
  // PyTorch's libraries may be torn down from now on. No signal does that, and its handler may have
  // stopped a thread that holds the recorder's lock.
  if (!is_for_signal) end_sampling(*vitals_);
  lock.lock();
  // No answer must not pass for one that says that the rank is in no collective.
  if (auto groups = vitals_->groups(now()); has_answered || !groups.empty())
    machine_.tell_groups(std::move(groups));
}

proto::Goodbye goodbye_for_signal(int signal, const std::function<proto::Stack()>& describe_stack) {
  const core::Time began = now();
  const std::string name = os::signal_name(signal);
  proto::Goodbye goodbye{"it got " + name, name, proto::ErrorFacts::of_signal(signal)};
  // After a bad access, the interpreter is not fit to run.
  if (signal != SIGSEGV && signal != SIGBUS)
    goodbye.place = StackFetcher(describe_stack).await_place(250ms);
  const auto error = goodbye.place.value_or(proto::Place{}).of_thread;
  if (signal == SIGABRT && error && error->age == 0ms) {
    goodbye.error = error->text;
    goodbye.facts = {proto::ErrorFacts::Origin::own, error->cause};
  }
  goodbye.age = since(began);
  return goodbye;
}

void Runtime::close_for_signal(int signal) {
  if (in_forked_child()) return;
  proto::Goodbye goodbye = goodbye_for_signal(signal, describe_stack_);
  const core::Time began = now();
  const core::Time limit = began + 2250ms;
  Lock lock = shared_.lock();
  if (stopped_ || !machine_.welcome()) return;
  thread_.hurry();
  tell_last_place(lock, true);
  goodbye.age += since(began);
  shared_.link().close(std::move(goodbye));
  shared_.pump();
  shared_.wait_until(lock, [&] {
    return machine_.farewell() || machine_.chief_lost_since() || stopped_ || now() >= limit;
  });
  for (const std::string& warning : std::exchange(machine_.outbox().warnings, {})) warn(warning);
}

void Runtime::wait_for_gpu(Lock& lock, core::Duration longest) {
  core::Stopwatch waited(now());
  shared_.wait_until(lock, [&] {
    return shared_.link().take_logged_calls() == 0 || waited.elapsed(now()) >= longest;
  });
}

void Runtime::begin_exit() {
  if (in_forked_child() || closing_) return;
  Lock lock = shared_.lock();
  tell_last_place(lock);
  thread_.hurry();
  wait_for_gpu(lock, machine_.heartbeat_timeout() / 2);
  const core::Time limit = now() + std::min<core::Duration>(3s, machine_.heartbeat_timeout());
  const auto gives_up = [&] { return stopped_ || machine_.chief_lost_since() || now() >= limit; };
  const core::LogQueue& queue = machine_.log_queue();
  shared_.wait_until(lock,
                     [&] { return gives_up() || queue.delivered_through() >= queue.pushed(); });
  // If it were known to be exiting, its death would pass for a clean end, and hide that calls are
  // missing.
  if (queue.delivered_through() < queue.pushed() && !machine_.chief_lost_since()) return;
  shared_.pump();
  const core::Time told = now();
  machine_.begin_exit(told);
  shared_.receive_until(lock, [&] { return gives_up() || machine_.silence(told) < 0s; });
}

void Runtime::say_goodbye(Lock& lock, proto::Goodbye goodbye) {
  const core::Time began = now();
  const core::Stopwatch waited(began);
  // The program passes on what one of our rounds has thrown, perhaps as mere text.
  using Origin = proto::ErrorFacts::Origin;
  if (!peers_failure_.empty() && goodbye.error.find(peers_failure_) != std::string::npos &&
      goodbye.facts.origin != Origin::stop)
    goodbye.facts.origin = Origin::peer;
  tell_last_place(lock);
  thread_.hurry();
  // A rank that fails may have a GPU that never finishes, and the others must hear of it soon.
  wait_for_gpu(lock, goodbye.error.empty() ? machine_.heartbeat_timeout() / 2 : 1s);
  if (!goodbye.error.empty()) goodbye.age = since(began);
  shared_.link().close(std::move(goodbye));
  shared_.pump();
  wait_for_chief(lock, waited, [&] {
    // A guest often outlives its job, and nobody needs its goodbye.
    const bool is_free =
        placement_.guest && machine_.chief_lost_since() && machine_.log_queue().bytes() == 0;
    return machine_.farewell() || machine_.refusal() || is_free;
  });
}

void Runtime::stop() {
  if (vitals_) end_sampling(*vitals_);
  thread_.stop();
  const Lock lock = shared_.lock();
  shared_.link().disconnect();
  for (const std::string& warning : std::exchange(machine_.outbox().warnings, {})) warn(warning);
  // The last rank leaves a finished directory behind, not a chief that is still writing its log.
  const auto& welcome = machine_.welcome();
  if (welcome && machine_.farewell().value_or(proto::Farewell{}).chief_stops &&
      !welcome->dir.empty()) {
    for (const core::Time limit = now() + 2s;
         now() < limit && os::is_known_to_run(welcome->process);) {
      std::this_thread::sleep_for(1ms);
    }
  }
  stopped_ = true;
  shared_.wake_callers();
}

std::optional<proto::Welcome> Runtime::own_chief() {
  // `gatherd exec` waits for the chief in the place of its ranks.
  if (in_forked_child() || !locator_.started_chief() || launch::is_under_exec())
    return std::nullopt;
  const Lock lock = shared_.lock();
  return machine_.welcome();
}

}  // namespace gatherd::worker
