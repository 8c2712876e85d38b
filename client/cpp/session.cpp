#include "client/cpp/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/secrets.h"
#include "base/text.h"
#include "client/cpp/after_close.h"
#include "client/cpp/config.h"
#include "client/cpp/process_exit.h"
#include "client/cpp/program.h"
#include "core/wording.h"
#include "os/process.h"
#include "proto/value_codec.h"

namespace gatherd::client {
namespace {

using namespace std::chrono_literals;
using os::now;
using Receipt = LogBuffer::Receipt;

worker::LanguageHooks with_source(worker::LanguageHooks hooks, std::shared_ptr<LogBuffer> buffer) {
  hooks.log_source = std::move(buffer);
  hooks.note_close = note_close;
  hooks.program = described_program(hooks.program);
  return hooks;
}

std::shared_ptr<const Members> all_of(std::int32_t world_size) {
  Ranks ranks(static_cast<std::size_t>(world_size));
  std::iota(ranks.begin(), ranks.end(), 0);
  return std::make_shared<const Members>(Members{{}, proto::whole_job, std::move(ranks)});
}

}  // namespace

std::shared_ptr<Session> Session::connect(const ConnectOptions& options,
                                          worker::LanguageHooks hooks) {
  if (!hooks.guest) forget_close();
  // A forked child must not touch what another thread may have been changing at the fork.
  return {new Session(options, std::move(hooks)), [](Session* session) {
            if (!session->runtime().in_forked_child()) delete session;
          }};
}

Session::Session(const ConnectOptions& options, worker::LanguageHooks hooks)
    : strict_(options.strict),
      timeout_(options.timeout),
      log_buffer_(std::make_shared<LogBuffer>(options.strict)),
      runtime_(worker::Runtime::open(options, with_source(std::move(hooks), log_buffer_))),
      everyone_(all_of(world_size())) {
  close_at_exit(runtime_);
  if (!options.config.empty()) add_config(options.config);
}

void Session::set_options(Seconds timeout, bool strict) {
  worker::checked_timeout("timeout", timeout);
  timeout_ = timeout;
  if (!strict) return;
  runtime_->forbid_dropping();
  log_buffer_->make_strict();
  strict_ = true;
}

bool Session::begin_log(std::int64_t step, const LogOptions& options) {
  proto::validate_step(step);
  proto::validate_name("the phase", options.phase);
  if (!runtime_->in_forked_child() && !runtime_->closed()) return true;
  if (strict_) runtime_->require_chief();
  if (!runtime_->in_forked_child()) {
    lose({.dropped_calls = 1}, "log was called after close");
  } else if (!warned_of_fork_.exchange(true)) {
    runtime_->warn("log does nothing in a forked child; the worker belongs to the parent process");
  }
  return false;
}

void Session::skip_values(const Error& error, std::uint64_t count) {
  if (strict_) throw;
  lose({.skipped_values = count}, fmt::format("skipped {}", error.what()));
}

void Session::finish_log(Capture& capture, std::int64_t step, const LogOptions& options,
                         CallSite site) {
  capture.redact_texts();
  if (capture.has_device_work()) {
    try {
      capture.submit(strict_ ? wait_at_most(timeout_, "a slot for the GPU's results") : nullptr);
    } catch (const Error& error) {
      skip_values(error, capture.unsubmitted_values());
    }
  }
  const core::CapturedCall head{step, os::wall_time(), now(), options.commit, options.phase, {}};
  const Receipt receipt = log_buffer_->offer(head, capture.values(), site);
  if (receipt == Receipt::full && strict_) return wait_for_room(head, capture.values(), site);
  act_on_receipt(receipt, head);
}

void Session::wait_for_room(const core::CapturedCall& head, CapturedValues& values, CallSite site) {
  const KeepWaiting keep_waiting = wait_at_most(timeout_, "room for log");
  Receipt receipt = Receipt::full;
  for (; receipt == Receipt::full; receipt = log_buffer_->offer(head, values, site)) {
    runtime_->require_chief();
    keep_waiting();
    runtime_->hurry();
    std::this_thread::sleep_for(2ms);
  }
  act_on_receipt(receipt, head);
}

void Session::act_on_receipt(Receipt receipt, const core::CapturedCall& head) {
  if (receipt == Receipt::taken) return;
  if (receipt == Receipt::taken_drain_now) return runtime_->hurry();
  std::string reason = "dropped a call of log: the GPU is far behind, and the buffer is full";
  if (receipt == Receipt::too_many_phases) {
    reason = fmt::format("dropped a call of log: a rank may use at most {} phases", limits::phases);
  } else if (receipt == Receipt::late) {
    reason = fmt::format("this rank has already finished step {} of phase {}", head.step,
                         quote(head.phase));
  }
  if (strict_) throw InvalidData(reason, {rank()});
  lose({.dropped_calls = 1}, reason);
}

void Session::lose(proto::Losses losses, std::string_view why) {
  constexpr std::size_t most_reasons_told = 32;
  const std::string reason = redacted(why);
  const proto::Losses total = log_buffer_->note_loss(losses, reason);
  std::string warning;
  {
    const std::lock_guard lock(mutex_);
    if (warned_of_.size() < most_reasons_told && warned_of_.insert(reason).second) {
      warning = reason;
    } else if (now() >= next_loss_summary_) {
      warning = fmt::format("{} ({} dropped and {} skipped so far)", reason,
                            core::counted(total.dropped_calls, "call"),
                            core::counted(total.skipped_values, "value"));
    } else {
      return;
    }
    next_loss_summary_ = now() + 60s;
  }
  runtime_->warn(warning);
}

Section Session::begin_section(std::string_view name, const TimerOptions& options, CallSite site) {
  Sections::validate(name);
  if (runtime_->in_forked_child()) return {};
  log_buffer_->begin_section(now(), name, site);
  if (options.device == cpu) return {.start = now()};
  try {
    auto& queue = tensor::gpu::queue_for(options.device.index);
    return {.on_device = queue.start_timer(Sections::key_of(name), options.stream)};
  } catch (const Error& error) {
    skip_timer(name, error.what());
    return {};
  }
}

void Session::skip_timer(std::string_view name, std::string_view reason) {
  const std::string text = fmt::format("timer {}: {}", quote(name), reason);
  if (strict_) throw InvalidData(text, {rank()});
  if (!runtime_->in_forked_child()) lose({.skipped_values = 1}, "skipped " + text);
}

void Session::end_section(std::string_view name, Section section) noexcept try {
  if (runtime_->in_forked_child()) return;
  try {
    if (const auto& call = section.on_device)
      tensor::gpu::queue_for(call->device()).submit(call, {});
  } catch (const Error& error) {
    section = {};
    skip_timer(name, error.what());
  }
  if (log_buffer_->end_section(now(), name, std::move(section))) return;
  lose({.skipped_values = 1},
       fmt::format("skipped a timer: at most {} names may be timed between two calls of log",
                   limits::timers));
} catch (const std::exception& error) {
  os::warn(error.what());
}

Session::CollectiveEntry Session::enter_collective(std::string_view name,
                                                   const std::shared_ptr<const Members>& group,
                                                   std::optional<std::int64_t> size) {
  proto::validate_name("a collective's name", name);
  const Members& members = group ? *group : *everyone_;
  if (!std::ranges::binary_search(members.ranks, rank()))
    throw InvalidArgument(fmt::format("rank {} is not in the group", rank()));
  if (runtime_->in_forked_child()) return {};
  return runtime_->vitals()->reported().enter(now(), members.id, members.spec, name, size);
}

void Session::leave_collective(CollectiveEntry entry, bool has_failed) {
  if (!runtime_->in_forked_child()) runtime_->vitals()->reported().leave(entry, has_failed);
}

void Session::add_config(const Dict& additions, const std::vector<std::string_view>& too_large) {
  if (runtime_->in_forked_child() || runtime_->closed()) {
    if (strict_) runtime_->require_usable();
    return runtime_->warn("add_config does nothing after close, or in a forked child");
  }
  const std::lock_guard lock(config_mutex_);
  const LeftOut left_out = merge_config(config_, additions, too_large);
  runtime_->set_config(config_);
  if (left_out.count == 0) return;
  const std::string text =
      fmt::format("the config may have at most {}, so {} left out, first {}",
                  core::size_text(limits::config_bytes),
                  core::counted(left_out.count, "key") + (left_out.count == 1 ? " is" : " are"),
                  quote(left_out.first));
  if (strict_) throw TooLarge(text, {rank()});
  runtime_->warn(text);
}

std::optional<Value> Session::latest(std::string_view phase) {
  const Bytes row = runtime_->latest(phase);
  if (row.empty()) return std::nullopt;
  return proto::decode_value(row);
}

std::shared_ptr<const Members> Session::group(Ranks ranks, const std::string& name) const {
  proto::validate_name("a group's name", name);
  std::ranges::sort(ranks);
  if (ranks.empty()) throw InvalidArgument("a group needs at least one rank");
  if (ranks.front() < 0 || ranks.back() >= world_size()) {
    throw InvalidArgument(fmt::format("a group has rank {}, and the job's ranks are 0 to {}",
                                      ranks.front() < 0 ? ranks.front() : ranks.back(),
                                      world_size() - 1));
  }
  if (const auto repeat = std::ranges::adjacent_find(ranks); repeat != ranks.end()) {
    throw InvalidArgument(fmt::format("a group has rank {} twice", *repeat));
  }
  const proto::GroupSpec spec{name, ranks == everyone_->ranks ? Ranks() : ranks};
  return std::make_shared<const Members>(Members{spec, spec.id(), std::move(ranks)});
}

std::shared_ptr<const Members> Session::local_group(std::optional<Seconds> timeout, CallSite site) {
  runtime_->require_usable();
  if (const std::lock_guard lock(mutex_); local_group_) return local_group_;
  // A gather of this rank alone, which the chief answers once it knows every rank's host.
  const proto::GroupSpec alone{"local_group", {rank()}};
  const auto round = runtime_->start(
      {.id = {.group = alone.id()},
       .group = alone,
       .call = {.kind = proto::CallKind::local_group},
       .timeout = worker::checked_timeout("timeout", timeout.value_or(this->timeout())),
       .site = site_text(site)});
  const Value neighbours = proto::decode_value(runtime_->wait(*round));
  Ranks ranks;
  for (const Value& neighbour : neighbours.as<List>()) {
    ranks.push_back(static_cast<Rank>(neighbour.as<std::int64_t>()));
  }
  const std::lock_guard lock(mutex_);
  return local_group_ = group(std::move(ranks), "local");
}

void Session::claim(const Members& group) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(claimed_, group.id) != claimed_.end()) {
    throw InvalidArgument(
        "two threads are calling on one group at once; give each a group with its own name");
  }
  claimed_.push_back(group.id);
}

void Session::release(proto::GroupId group) {
  if (runtime_->in_forked_child()) return;
  const std::lock_guard lock(mutex_);
  std::erase(claimed_, group);
}

Bytes Session::with_timed_rates(std::string_view values, proto::GroupId group,
                                std::string_view phase, core::Time when) {
  proto::Writer timed(values.size());
  const double wall_time = os::wall_time() - Seconds(now() - when).count();
  const std::lock_guard lock(mutex_);
  core::RateClock& clock = rates_[group];
  for (proto::Reader in(values); !in.done();) {
    const std::string_view name = in.trusted_text();
    timed.text(name);
    clock.copy_timed(timed, proto::skip_partial(in), phase, name, std::nullopt, when, wall_time);
  }
  return std::move(timed).finish();
}

KeepWaiting Session::wait_at_most(Seconds timeout, const char* awaited) const {
  const core::Duration limit = core::to_duration(timeout);
  return [this, limit, awaited, waited = core::Stopwatch(now())]() mutable {
    runtime_->check_interrupt();
    if (waited.elapsed(now()) < limit) return;
    throw Timeout(fmt::format("{} waited {} for {}", runtime_->placement().title(),
                              core::duration_text(limit), awaited),
                  {rank()});
  };
}

}  // namespace gatherd::client
