#include "net/link.h"

#include <fmt/format.h>

#include "core/wording.h"
#include "net/secret.h"
#include "os/process.h"
#include "proto/text.h"

namespace gatherd::net {
namespace {

using namespace std::chrono_literals;
using os::now;

core::WorkerMachine::Options machine_options(const Placement& placement, bool strict,
                                             LogSource* source) {
  return {.hello = {.rank = placement.rank,
                    .world_size = placement.world_size,
                    .incarnation = random_hex(12),
                    .job = placement.job,
                    .rank_source = placement.source,
                    .process = os::this_process()},
          .may_drop = !strict,
          .has_ended = os::has_ended,
          .describe_activity = [source](core::Time time, proto::Ping& ping) {
            if (source != nullptr) source->describe_activity(time, ping);
          }};
}

}  // namespace

proto::Milliseconds checked_timeout(std::string_view what, Seconds seconds) {
  if (!(seconds.count() > 0)) {
    throw InvalidArgument(
        fmt::format("{} is {}, and must be above 0 seconds", what, seconds.count()));
  }
  return std::chrono::ceil<proto::Milliseconds>(core::to_duration(seconds));
}

std::shared_ptr<Link> Link::open(const ConnectOptions& options, Host host) {
  checked_timeout("timeout", options.timeout);
  const auto connect_timeout = checked_timeout("connect_timeout", options.connect_timeout);
  std::shared_ptr<Link> link(new Link(options, std::move(host)), [](Link* ending) {
    if (!ending->in_forked_child()) delete ending;
  });
  link->await_admission(connect_timeout);
  return link;
}

Link::Link(const ConnectOptions& options, Host host)
    : host_(std::move(host)),
      placement_(find_placement(options, host_.framework)),
      fork_generation_(os::fork_generation()),
      locator_(options, placement_, host_.installed_program, host_.meeting_point),
      machine_(now(), machine_options(placement_, options.strict, host_.log_source.get())),
      search_interval_(2ms),
      stack_(host_.describe_stack),
      thread_(os::start_thread("gatherd", [this] { run(); })) {}

Link::~Link() {
  try {
    close({});
  } catch (...) {
    // Only an interrupt gets here, and the link has stopped all the same.
    os::warn("close was interrupted");
  }
}

bool Link::in_forked_child() const { return os::fork_generation() != fork_generation_; }

void Link::check_interrupt() const {
  if (host_.check_interrupt != nullptr) host_.check_interrupt();
}

void Link::warn(const std::string& text) const {
  os::warn(fmt::format("rank {}: {}", placement_.rank, text));
}

void Link::require_usable() const {
  if (in_forked_child()) {
    throw Error("this worker belongs to the parent process; a forked child cannot use it");
  }
  if (closing_) throw Error("this worker is closed");
}

template <class Condition>
void Link::wait_until(Lock& lock, Condition condition) {
  while (!changed_.wait_for(lock, core::tick, condition)) {
    lock.unlock();
    check_interrupt();
    lock.lock();
  }
}

template <class Condition>
void Link::pump_until(Condition condition) {
  for (send_outbox(); dealer_ && (caller_receives_ || thread_receives_ || !condition());
       send_outbox()) {
    const auto frame = dealer_->receive();
    if (!frame) return;
    machine_.receive(now(), *frame);
    if (caller_receives_) callers_doorbell_.ring();
    changed_.notify_all();
  }
}

template <class Condition>
void Link::receive_until(Lock& lock, Condition condition) {
  if (condition()) return;
  pump_until(condition);
  for (core::Time next_check = now() + core::tick; !condition();) {
    if (caller_receives_) {
      changed_.wait_for(lock, core::tick);
      pump_until(condition);
    } else {
      caller_receives_ = true;
      const int socket = dealer_ ? dealer_->descriptor() : -1;
      lock.unlock();
      static_cast<void>(callers_doorbell_.wait_with(socket, core::tick));
      lock.lock();
      caller_receives_ = false;
      pump_until(condition);
      // Another caller may have to take over the socket.
      changed_.notify_all();
    }
    if (now() < next_check || condition()) continue;
    lock.unlock();
    check_interrupt();
    lock.lock();
    next_check = now() + core::tick;
    pump_until(condition);
  }
}

template <class Condition>
bool Link::wait_for_chief(Lock& lock, core::Time since, Condition condition) {
  receive_until(lock, [&] {
    core::Time deadline = since + machine_.heartbeat_timeout();
    if (const auto lost = machine_.chief_lost_since()) {
      deadline = std::min(deadline, std::max(*lost + 2900ms, since + 500ms));
    }
    return condition() || stopped_ || now() >= deadline;
  });
  return condition();
}

void Link::await_admission(core::Duration timeout) {
  const core::Time start = now();
  core::Time next_warning = start + 3s;
  Lock lock(mutex_);
  const auto settled = [&] { return machine_.welcome() || machine_.refusal() || set_up_error_; };
  while (!settled()) {
    wait_until(lock, [&] { return settled() || now() >= std::min(next_warning, start + timeout); });
    if (settled()) break;
    const std::string waited =
        fmt::format("{} for {}", core::duration_text(now() - start), search_.awaited);
    if (now() >= start + timeout) {
      throw Timeout(
          fmt::format("rank {} could not connect: it waited {}", placement_.rank, waited));
    }
    warn("has waited " + waited);
    next_warning += 60s;
  }
  if (const auto& welcome = machine_.welcome()) {
    dir_ = locator_.dir().empty() ? welcome->dir : locator_.dir();
  } else if (const auto& refusal = machine_.refusal()) {
    throw Refused(fmt::format("rank {} was refused: {}", placement_.rank, *refusal),
                  {placement_.rank});
  } else {
    std::rethrow_exception(set_up_error_);
  }
}

void Link::run() {
  core::Time next_tick = now();
  Lock lock(mutex_);
  while (!stopping_) {
    try {
      if (now() >= next_tick) {
        tick(lock);
        // Someone is waiting for a connection, or for the GPU's last values before a close.
        const bool in_a_hurry = !dealer_ || closing_;
        next_tick = now() + (in_a_hurry ? std::min<core::Duration>(search_interval_, core::tick)
                                        : machine_.rest(now()));
      }
      pump();
    } catch (const std::exception& error) {
      machine_.outbox().warnings.push_back(fmt::format("internal error: {}", error.what()));
      next_tick = now() + core::tick;
    }
    const auto warnings = std::exchange(machine_.outbox().warnings, {});
    // What else may come can wait for the next tick.
    thread_receives_ = dealer_ && machine_.expects_answer() && !caller_receives_;
    const int socket = thread_receives_ ? dealer_->descriptor() : -1;
    lock.unlock();
    changed_.notify_all();
    for (const std::string& warning : warnings) warn(warning);
    if (doorbell_.wait_with(socket, next_tick - now())) next_tick = now();
    lock.lock();
    thread_receives_ = false;
  }
}

void Link::tick(Lock& lock) {
  pump();
  if (host_.log_source) host_.log_source->drain_into(now(), machine_);
  machine_.advance(now());
  if (dealer_ && dealer_->take_handshake_failure() && !machine_.welcome() &&
      !search_.handshake_advice.empty()) {
    machine_.refuse(now(), search_.handshake_advice);
  }
  if (auto stack = machine_.stack_request() ? stack_.poll(now()) : std::nullopt) {
    machine_.answer_stack_request(stack->is_known, std::move(stack->text));
  }
  const bool in_touch =
      machine_.welcome() && !machine_.chief_lost_since() &&
      machine_.silence(now()) < 2 * core::heartbeat_overdue(machine_.heartbeat_timeout());
  if (in_touch) {
    search_interval_ = 2ms;
  } else if (now() >= next_search_ && !machine_.refusal() && !machine_.farewell() &&
             !set_up_error_) {
    search_for_chief(lock);
  }
}

void Link::search_for_chief(Lock& lock) {
  const bool was_admitted = machine_.welcome().has_value();
  next_search_ = now() + search_interval_;
  search_interval_ = std::min<core::Duration>(search_interval_ * 3 / 2, 250ms);
  try {
    lock.unlock();
    const Search search = locator_.search(was_admitted);
    lock.lock();
    search_ = search;
    // After a protocol error libzmq never reconnects, yet takes messages as before.
    const core::Duration silence = std::min(machine_.silence(now()), now() - dealer_made_);
    if (search.endpoint &&
        (search.endpoint != endpoint_ || silence > machine_.heartbeat_timeout() / 3)) {
      dealer_ = std::make_unique<Dealer>(*search.endpoint);
      endpoint_ = search.endpoint;
      dealer_made_ = now();
      machine_.outbox().frames.clear();
      machine_.connect(now());
    }
  } catch (const Error& error) {
    if (!lock.owns_lock()) lock.lock();
    if (!was_admitted) {
      set_up_error_ = std::current_exception();
    } else if (std::exchange(last_search_error_, error.what()) != error.what()) {
      machine_.outbox().warnings.emplace_back(error.what());
    }
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    throw;
  }
}

void Link::send_outbox() {
  auto& frames = machine_.outbox().frames;
  for (const Bytes& frame : frames) {
    if (dealer_) dealer_->send(frame);
  }
  frames.clear();
}

void Link::pump() {
  pump_until([] { return false; });
}

std::shared_ptr<const core::Completion> Link::start(proto::Contribution contribution) {
  require_usable();
  proto::validate(contribution.call);
  contribution.time = os::wall_time();
  Lock lock(mutex_);
  try {
    receive_until(
        lock, [&] { return stopped_ || !machine_.rounds().outstanding(contribution.id.group); });
  } catch (...) {
    // The other members make this call, so it must take its round, or all later ones would be off.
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
  pump_until([] { return true; });
  return round;
}

Bytes Link::wait(const core::Completion& round) {
  if (in_forked_child()) require_usable();
  Lock lock(mutex_);
  receive_until(lock, [&] { return round.done || stopped_; });
  if (!round.done) throw Error("this worker was closed before the round ended");
  if (round.failure) round.failure->raise();
  return round.payload;
}

bool Link::is_done(const core::Completion& round) {
  if (in_forked_child()) return true;
  const Lock lock(mutex_);
  if (!round.done) pump();
  return round.done || stopped_;
}

void Link::require_chief() {
  require_usable();
  const Lock lock(mutex_);
  const auto lost = machine_.chief_lost_since();
  if (lost && now() - *lost > machine_.heartbeat_timeout()) machine_.chief_lost().raise();
}

bool Link::flush() {
  if (in_forked_child()) return true;
  Lock lock(mutex_);
  const core::LogQueue& queue = machine_.log_queue();
  std::uint64_t logged = 0;
  if (host_.log_source && !stopped_) {
    host_.log_source->drain_into(now(), machine_);
    logged = host_.log_source->calls_held_back();
    machine_.advance(now());
    pump();
  }
  logged += queue.pushed();
  return wait_for_chief(lock, now(), [&] { return queue.delivered_through() >= logged; });
}

void Link::set_config(Dict config) {
  const Lock lock(mutex_);
  machine_.set_config(std::move(config));
}

Bytes Link::latest(std::string_view phase) {
  if (in_forked_child()) return {};
  const Lock lock(mutex_);
  return machine_.latest(phase);
}

void Link::close(const std::string& error) {
  if (in_forked_child()) return;
  const core::Time start = now();
  Lock lock(mutex_);
  if (closing_.exchange(true)) {
    // The first may be further down this very stack, if a signal handler calls.
    wait_for_chief(lock, start, [&] { return stopped_ || machine_.farewell(); });
    return;
  }
  std::exception_ptr interrupt;
  try {
    if (machine_.welcome()) {
      hurry();
      LogSource* source = host_.log_source.get();
      // A rank that fails may have a GPU that never finishes, and the others must hear of it soon.
      const core::Time gpu_deadline =
          start + (error.empty() ? machine_.heartbeat_timeout() / 2 : 1s);
      wait_until(lock, [&] {
        if (source != nullptr) source->drain_into(now(), machine_);
        return source == nullptr || source->calls_held_back() == 0 || now() >= gpu_deadline;
      });
      if (source != nullptr) {
        machine_.note_drop(now(), source->calls_held_back(), "the GPU had not finished at close");
      }
      machine_.close(now(), error);
      pump();
      wait_for_chief(lock, start, [&] { return machine_.farewell() || machine_.refusal(); });
    }
  } catch (...) {
    interrupt = std::current_exception();
    if (!lock.owns_lock()) lock.lock();
  }
  if (machine_.welcome()) machine_.abandon(now());
  pump();
  lock.unlock();
  stop_thread();
  if (interrupt) std::rethrow_exception(interrupt);
}

void Link::stop_thread() {
  Lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  doorbell_.ring();
  thread_.join();
  lock.lock();
  dealer_.reset();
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
  callers_doorbell_.ring();
  changed_.notify_all();
}

std::optional<proto::Welcome> Link::own_chief() {
  if (in_forked_child() || !locator_.started_chief()) return std::nullopt;
  const Lock lock(mutex_);
  return machine_.welcome();
}

}  // namespace gatherd::net
