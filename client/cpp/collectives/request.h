#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "client/cpp/session.h"

namespace gatherd::client {

struct RoundResult {
  Value value{};
  /// For the caller, once.
  std::string warning{};
  /// If it has keys, this stands for the value.
  proto::NamedReals reals{};
};

/// Turns a reply's payload into the call's result. It runs on the thread that waits.
using Finish = std::function<RoundResult(const Bytes& reply)>;

/// A round that was sent. Thread-safe.
class PendingRound {
 public:
  PendingRound(std::shared_ptr<Session> session, std::shared_ptr<const core::Completion> round,
               Finish finish);

  /// Throws the round's error, each time it is called.
  const Value& wait();
  /// The same, but null if the result is `reals()`, of which the caller can make better use.
  const Value* wait_unless_reals();
  [[nodiscard]] const proto::NamedReals& reals() const { return result_.reals; }
  /// If so, no wait blocks.
  [[nodiscard]] bool has_result() const { return has_result_; }
  bool done();
  std::string take_warning();
  [[nodiscard]] Session& session() const { return *session_; }

 private:
  void fetch_result();

  std::shared_ptr<Session> session_;
  std::mutex mutex_;
  /// Null once there is a result, to free the reply.
  std::shared_ptr<const core::Completion> round_;
  Finish finish_;
  RoundResult result_;
  std::atomic<bool> has_result_ = false;
};

/// One collective call in the making. While it lives, no other thread may call on its group. Every
/// request uses up exactly one round, also when it fails before it is sent, so that different calls
/// never pair up.
class Request {
 public:
  /// A null `group` is the whole job. Throws, using no round, if this rank cannot call on it.
  Request(std::shared_ptr<Session> session, proto::CallKind kind,
          std::shared_ptr<const Members> group, CallSite site);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { session_->release(group_->id); }

  /// Runs a step that leads up to `send`. If it throws, the other members are told why.
  template <class Step>
  decltype(auto) prepare(Step&& step) {
    try {
      return step();
    } catch (const std::exception& error) {
      give_up(error.what());
      throw;
    }
  }
  void give_up(std::string_view reason);

  void set_options(std::string tag, std::optional<Seconds> timeout);
  /// Checks that `root` is a member. By default it is the lowest.
  Rank set_root(std::string_view name, std::optional<Rank> root);
  /// With `keys`, the payload is that of a `reduce` without its names.
  std::shared_ptr<PendingRound> send(Bytes payload, Finish finish, proto::SharedKeySet keys = {});

  proto::Call& call() { return call_; }
  [[nodiscard]] Session& session() const { return *session_; }
  [[nodiscard]] const std::shared_ptr<const Members>& group() const { return group_; }
  [[nodiscard]] KeepWaiting gpu_wait() const { return session_->wait_at_most(timeout_, "its GPU"); }

  /// Whether the caller wants a handle, and not the result.
  bool is_async = false;

 private:
  std::shared_ptr<const core::Completion> start(Bytes payload, std::string problem,
                                                proto::SharedKeySet keys = {});

  std::shared_ptr<Session> session_;
  std::shared_ptr<const Members> group_;
  CallSite site_;
  proto::Call call_;
  Seconds timeout_;
  bool round_used_ = false;
};

}  // namespace gatherd::client
