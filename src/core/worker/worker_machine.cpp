#include "core/worker/worker_machine.h"

#include <fmt/format.h>

#include "base/overloaded.h"
#include "base/text.h"
#include "core/wording.h"

namespace gatherd::core {

using namespace std::chrono_literals;

WorkerMachine::WorkerMachine(Time now, Options options)
    : options_(std::move(options)),
      log_(options_.log_bytes, options_.may_drop),
      pauses_(now),
      started_(now - options_.hello.age.value_or(0ms)),
      last_heard_(now),
      way_last_heard_(now) {
  options_.hello.knows_relays = true;
}

Duration WorkerMachine::heartbeat_timeout() const {
  return welcome_ ? welcome_->heartbeat_timeout : 30s;
}

proto::Failure WorkerMachine::chief_lost() const {
  return {proto::FailureKind::chief_lost, {}, loss_};
}

Bytes WorkerMachine::latest(std::string_view phase) const {
  const auto found = latest_.find(phase);
  return found != latest_.end() ? found->second : Bytes();
}

Duration WorkerMachine::rest(Time now) const {
  if (!seated_ || goodbye_ || stack_request_ || !failed_calls_.empty()) return tick;
  // Each batch wakes five threads, which on a busy host costs far more than its values.
  const bool is_logging = last_logged_ && now - *last_logged_ < 10s;
  return std::clamp<Duration>(next_ping_ - now, tick, (is_logging ? 2 : 5) * tick);
}

void WorkerMachine::connect(Time now, bool is_lane) {
  options_.hello.is_on_lane = is_lane;
  way_last_heard_ = now;
  introduce(now);
}

void WorkerMachine::introduce(Time now) {
  seated_ = false;
  rounds_.disconnect();
  next_hello_ = now;
  send_what_is_due(now);
}

void WorkerMachine::receive(Time now, const Bytes& frame) {
  notice_pause(now);
  proto::Message message;
  try {
    message = proto::decode(frame);
  } catch (const proto::WrongVersion& error) {
    return refuse(now, fmt::format("{}; {}", error.what(), proto::WrongVersion::advice));
  } catch (const Malformed& error) {
    if (!welcome_) refuse(now, fmt::format("its answer is not understood: {}", error.what()));
    return;
  }
  way_last_heard_ = now;
  // That is no sign of the chief's life.
  if (auto* terms = std::get_if<proto::RelayTerms>(&message)) {
    relay_ = std::move(*terms);
    return;
  }
  last_heard_ = now;
  std::visit(
      Overloaded{
          [&](const proto::Welcome& welcome) { handle(now, welcome); },
          [&](const proto::Ack& ack) { handle(now, ack); },
          [&](const proto::Farewell& farewell) { handle(now, farewell); },
          [&](const proto::Refusal& refusal) { refuse(now, printable(refusal.reason)); },
          [&](const proto::Notice& notice) { out_.warnings.push_back(printable(notice.text)); },
          [&](const proto::Fetch& fetch) { rounds_.receive(now, fetch); },
          [&](const proto::Chunk& chunk) { rounds_.receive(now, chunk); },
          [&](const proto::UnknownKeys& unknown) { handle(now, unknown); },
          [&](const proto::Pong& pong) { log_.release_recorded(pong); },
          [&](const proto::StackRequest& request) {
            stack_request_ = request.survey;
            groups_request_ = true;
          },
          [&](const proto::FiguresRequest& request) { figures_request_ = request; },
          [&](const proto::EndOrder& order) { end_order_ = order; },
          [&](const proto::Reintroduce&) {
            if (seated_) introduce(now);
          },
          [&](const proto::Latest& latest) {
            if (latest_.size() < limits::phases || latest_.contains(latest.phase)) {
              latest_[latest.phase] = latest.row;
            }
          },
          [](const auto& /*only a worker sends it*/) {},
      },
      message);
  send_what_is_due(now);
}

void WorkerMachine::handle(Time now, const proto::Welcome& welcome) {
  const bool replaced = welcome_ && welcome_->chief_id != welcome.chief_id;
  if (seated_ && !replaced) return;
  if (replaced) {
    lose_chief(now, "was replaced");
    rounds_.start_over();
    note_drop(now, log_.rewind(),
              "only the chief that died had them, and it may not have written them");
  }
  if (lost_since_) out_.warnings.emplace_back("connected to the chief again");
  lost_since_.reset();
  welcome_ = welcome;
  options_.hello.attempt = welcome.attempt;
  log_.fit_to(welcome, options_.hello.guest.has_value());
  seated_ = true;
  batch_in_flight_ = goodbye_sent_ = config_sent_ = false;
  next_ping_ = now;
  has_new_offer_ = !welcome.lane.empty();
  rounds_.connect(now, welcome);
}

void WorkerMachine::handle(Time now, const proto::Ack& ack) {
  if (ack.id.group != proto::log_group) {
    rounds_.receive(now, ack);
  } else if (seated_ && log_.acknowledge(ack.id.round)) {
    batch_in_flight_ = false;
  }
}

void WorkerMachine::handle(Time now, const proto::UnknownKeys& unknown) {
  if (unknown.id.group != proto::log_group) return rounds_.receive(now, unknown);
  if (log_.is_in_flight(unknown.id.round)) batch_in_flight_ = false;
}

void WorkerMachine::handle(Time now, const proto::Farewell& farewell) {
  if (goodbye_sent_) {
    farewell_ = farewell;
  } else if (farewell.chief_stops) {
    lose_chief(now, "was stopped");
  }
}

void WorkerMachine::refuse(Time now, std::string reason) {
  if (welcome_) lose_chief(now, "refused this rank: " + reason);
  refusal_ = std::move(reason);
}

void WorkerMachine::notice_pause(Time now) {
  const Duration pause = pauses_.pause_before(now);
  if (pause == Duration::zero()) return;
  last_heard_ = std::min(now, last_heard_ + pause);
  way_last_heard_ = std::min(now, way_last_heard_ + pause);
  if (lost_since_) lost_since_ = std::min(now, *lost_since_ + pause);
  rounds_.excuse_pause(pause);
}

void WorkerMachine::advance(Time now) {
  notice_pause(now);
  if (exiting_since_ && !goodbye_ && now > *exiting_since_ + 10s) goodbye_.emplace();
  watch_chief(now);
  rounds_.advance(now);
  send_what_is_due(now);
}

void WorkerMachine::watch_chief(Time now) {
  const Duration timeout = heartbeat_timeout();
  if (lost_since_ && (refusal_ || silence(now) >= timeout)) rounds_.fail_outstanding(chief_lost());
  if (lost_since_) rounds_.fail_overdue(now, chief_lost());
  if (!welcome_ || lost_since_ || farewell_ || silence(now) <= heartbeat_overdue(timeout)) return;
  if (options_.has_ended(welcome_->process)) {
    lose_chief(now, "has died");
  } else if (silence(now) >= timeout) {
    lose_chief(now, fmt::format("has been silent for {}", duration_text(timeout)));
  }
}

void WorkerMachine::lose_chief(Time now, std::string_view how) {
  if (lost_since_ || !welcome_) return;
  lost_since_ = now;
  loss_ = fmt::format("the chief ({}, pid {}) {}", printable(welcome_->process.host),
                      welcome_->process.pid, how);
  out_.warnings.push_back(loss_ + "; logged steps are kept until a chief is back");
  rounds_.disconnect();
  seated_ = false;
  next_hello_ = now;
}

void WorkerMachine::set_config(Dict config) {
  config_ = {std::move(config)};
  config_sent_ = false;
}

void WorkerMachine::fail_next_round(Time now, proto::Contribution contribution) {
  failed_calls_.push_back(std::move(contribution));
  start_failed_calls(now);
}

void WorkerMachine::start_failed_calls(Time now) {
  for (auto call = failed_calls_.begin(); call != failed_calls_.end();) {
    if (rounds_.outstanding(call->id.group)) {
      ++call;
    } else {
      start_round(now, std::move(*call));
      call = failed_calls_.erase(call);
    }
  }
}

void WorkerMachine::send_what_is_due(Time now) {
  start_failed_calls(now);
  if (refusal_ || farewell_) return;
  // The other members must hear of a group that has ended here, and only a hello tells.
  if (rounds_.take_gave_up() && seated_) return introduce(now);
  if (!seated_ || !welcome_) {
    if (now < next_hello_) return;
    next_hello_ = now + 500ms;
    options_.hello.ended_groups = rounds_.ended_groups();
    if (options_.hello.age)
      options_.hello.age = std::chrono::floor<proto::Milliseconds>(now - started_);
    return out_.send(options_.hello);
  }
  if (config_ && !std::exchange(config_sent_, true)) out_.send(*config_);
  if (batch_in_flight_ ? batch_retry_.restart_if_due(now) : log_.has_outgoing()) {
    out_.frames.push_back(log_.outgoing());
    if (!std::exchange(batch_in_flight_, true)) batch_retry_.start(now);
  }
  const bool may_leave = goodbye_ && !log_.has_outgoing();
  if (rounds_.take_download_finished() || now >= next_ping_ || (may_leave && !goodbye_sent_)) {
    send_ping(now);
    if (may_leave) send_goodbye(now);
    goodbye_sent_ = may_leave;
  }
}

void WorkerMachine::send_goodbye(Time now) {
  proto::Goodbye goodbye = goodbye_.value_or(proto::Goodbye{});
  if (!goodbye.error.empty())
    goodbye.age += std::chrono::floor<proto::Milliseconds>(now - closing_since_);
  out_.send(goodbye);
}

void WorkerMachine::send_ping(Time now) {
  // A host's ranks beat together, and so wake their relay once. Hosts differ in when they do.
  const Duration interval = heartbeat_interval(heartbeat_timeout());
  const Duration offset(std::hash<std::string>()(options_.hello.process.host) %
                        std::max<std::uint64_t>(interval.count(), 1));
  next_ping_ =
      now + interval - ((now.time_since_epoch() + offset) % std::max(interval, Duration(1)));
  proto::Ping ping{.losses = {.dropped_calls = dropped_calls_},
                   .last_loss = last_drop_,
                   .rounds_done = rounds_.rounds_done()};
  if (options_.describe_activity) options_.describe_activity(now, ping);
  out_.send(ping);
  if (!options_.vitals) return;
  proto::Vitals vitals = options_.vitals(now);
  vitals.is_exiting = exiting_since_.has_value();
  vitals.groups = goodbye_ || exiting_since_ ? groups_ : std::exchange(groups_, {});
  out_.send(vitals);
}

void WorkerMachine::tell_groups(proto::JobGroups groups) {
  if (!exiting_since_) groups_ = std::move(groups);
  hurry_heartbeat();
}

void WorkerMachine::begin_exit(Time now) {
  exiting_since_ = now;
  hurry_heartbeat();
  send_what_is_due(now);
}

void WorkerMachine::answer_stack_request(proto::Stack stack) {
  const auto survey = std::exchange(stack_request_, {});
  if (!survey) return;
  stack.survey = *survey;
  out_.send(stack);
}

void WorkerMachine::log(Time now, std::string_view calls, std::uint64_t count) {
  last_logged_ = now;
  note_drop(now, log_.push(calls, count),
            "the chief is away or too slow, and this rank's buffer is full");
}

void WorkerMachine::note_drop(Time now, std::uint64_t calls, std::string_view why) {
  if (calls == 0) return;
  dropped_calls_ += calls;
  last_drop_ = why;
  if (now < next_drop_warning_) return;
  next_drop_warning_ = now + 60s;
  out_.warnings.push_back(
      fmt::format("{} lost so far: {}", counted(dropped_calls_, "log call"), why));
}

std::shared_ptr<const Completion> WorkerMachine::start_round(Time now,
                                                             proto::Contribution&& contribution) {
  contribution.id.attempt = options_.hello.attempt.value_or(0);
  return rounds_.start(now, std::move(contribution), heartbeat_timeout());
}

void WorkerMachine::close(Time now, proto::Goodbye goodbye) {
  if (!goodbye_) {
    goodbye_ = std::move(goodbye);
    closing_since_ = now;
  }
  send_what_is_due(now);
}

void WorkerMachine::abandon(Time now) {
  const std::uint64_t unsent = log_.never_acknowledged();
  if (unsent > 0) {
    next_drop_warning_ = now;
    note_drop(now, unsent, lost_since_ ? loss_ : "the chief did not take them in time");
  } else if (!farewell_ && log_.bytes() > 0) {
    out_.warnings.emplace_back("the chief did not confirm that the last steps are in the record");
  }
  if (seated_ && goodbye_ && !goodbye_sent_) {
    send_ping(now);
    send_goodbye(now);
  }
}

}  // namespace gatherd::core
