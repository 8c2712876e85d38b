#include "client/cpp/collectives/request.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/secrets.h"
#include "base/text.h"
#include "core/wording.h"

namespace gatherd::client {

PendingRound::PendingRound(std::shared_ptr<Session> session,
                           std::shared_ptr<const core::Completion> round, Finish finish)
    : session_(std::move(session)), round_(std::move(round)), finish_(std::move(finish)) {}

const Value& PendingRound::wait() {
  if (const Value* value = wait_unless_reals()) return *value;
  const std::lock_guard lock(mutex_);
  if (result_.value.is<None>()) result_.value = result_.reals.to_dict();
  return result_.value;
}

const Value* PendingRound::wait_unless_reals() {
  if (session_->runtime().in_forked_child()) session_->runtime().require_usable();
  if (!has_result_) fetch_result();
  return result_.reals.keys ? nullptr : &result_.value;
}

void PendingRound::fetch_result() {
  std::unique_lock lock(mutex_);
  const auto round = round_;
  if (!round) return;
  lock.unlock();
  Bytes reply = session_->runtime().wait(*round);
  lock.lock();
  if (!round_) return;
  if (round->keys) {
    result_.reals = {round->keys, std::move(reply)};
  } else {
    result_ = finish_(reply);
  }
  round_.reset();
  has_result_.store(true, std::memory_order_release);
}

bool PendingRound::done() {
  if (session_->runtime().in_forked_child()) return true;
  const std::lock_guard lock(mutex_);
  return !round_ || session_->runtime().is_done(*round_);
}

std::string PendingRound::take_warning() {
  const std::lock_guard lock(mutex_);
  return std::exchange(result_.warning, {});
}

Request::Request(std::shared_ptr<Session> session, proto::CallKind kind,
                 std::shared_ptr<const Members> group, CallSite site)
    : session_(std::move(session)),
      group_(group ? std::move(group) : session_->everyone()),
      site_(site),
      call_{.kind = kind},
      timeout_(session_->timeout()) {
  session_->runtime().require_usable();
  const Ranks& ranks = group_->ranks;
  if (!std::ranges::binary_search(ranks, session_->rank())) {
    throw InvalidArgument(fmt::format("rank {} is not in the group of {}", session_->rank(),
                                      core::ranks_text(ranks)));
  }
  if (group_->spec.ranks.empty() ? ranks.size() != session_->everyone()->ranks.size()
                                 : ranks.back() >= session_->world_size()) {
    throw InvalidArgument("the group was made for a job of another size");
  }
  session_->claim(*group_);
}

void Request::set_options(std::string tag, std::optional<Seconds> timeout) {
  if (timeout) timeout_ = worker::checked_timeout("timeout", *timeout);
  call_.tag = std::move(tag);
}

Rank Request::set_root(std::string_view name, std::optional<Rank> root) {
  const Rank rank = root.value_or(group_->ranks.front());
  if (!std::ranges::binary_search(group_->ranks, rank)) {
    throw InvalidArgument(fmt::format("{} is {}, and must be one of {}", name, rank,
                                      core::ranks_text(group_->ranks)));
  }
  call_.root = rank;
  return rank;
}

std::shared_ptr<const core::Completion> Request::start(Bytes payload, std::string problem,
                                                       proto::SharedKeySet keys) {
  round_used_ = true;
  session_->log_buffer().note_collective(call_, site_);
  return session_->runtime().start({.id = {.group = group_->id},
                                    .group = group_->spec,
                                    .call = call_,
                                    .timeout = worker::checked_timeout("timeout", timeout_),
                                    .site = site_text(site_),
                                    .problem = std::move(problem),
                                    .payload = std::move(payload),
                                    .keys = std::move(keys)});
}

std::shared_ptr<PendingRound> Request::send(Bytes payload, Finish finish,
                                            proto::SharedKeySet keys) {
  proto::validate(call_);
  return std::make_shared<PendingRound>(session_, start(std::move(payload), {}, std::move(keys)),
                                        std::move(finish));
}

void Request::give_up(std::string_view reason) {
  if (round_used_ || session_->runtime().closed()) return;
  call_ = {.kind = call_.kind, .tag = clip(call_.tag, limits::name_bytes)};
  start({}, reason.empty() ? "unknown error" : redacted(reason));
}

}  // namespace gatherd::client
