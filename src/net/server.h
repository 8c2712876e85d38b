#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/chief/chief_machine.h"
#include "net/router.h"
#include "os/file.h"

namespace gatherd::net {

/// Where a server's rows and log lines go. None of it may wait.
class Recorder {
 public:
  struct Progress {
    core::Ticket handled = 0;
    core::Ticket written = 0;
  };

  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  virtual void say(const core::Event& event) = 0;
  virtual void write(core::RecordUpdate update) = 0;
  virtual Progress progress() = 0;

  /// What has gone wrong with the files, or right again, since the last call.
  virtual std::vector<std::string> take_complaints() { return {}; }

  /// False if it keeps no files. Otherwise a later `take_excerpts` may have the answer.
  virtual bool ask_for_excerpt(const core::Peer& /*viewer*/, const proto::ExcerptQuery& /*query*/) {
    return false;
  }
  virtual std::vector<core::Effects::Send> take_excerpts() { return {}; }

  /// Rung when `progress` has changed or there are excerpts. Null if neither happens later.
  virtual const os::Doorbell* doorbell() { return nullptr; }
};

struct ServerConfig {
  RouterOptions router{};
  core::ChiefSettings settings{};
  std::string dir{};
  core::RunHistory history{};
};

/// Runs the chief's state machine on a socket and the clock. Not thread-safe.
class Server {
 public:
  Server(ServerConfig config, std::shared_ptr<Recorder> recorder);

  [[nodiscard]] const Router& router() const { return router_; }
  [[nodiscard]] const std::string& address() const { return address_; }

  /// Returns nothing once the health check fails or the job is done, after ending all attempts.
  std::optional<core::GatheredRound> gather(const std::function<bool()>& health_check);
  void broadcast(const core::GatheredRound& round, core::Outcome outcome);
  core::JobStatus status();
  /// After the last `gather`, lets remote viewers read to the end. Ignores all other messages.
  void serve_last_viewers();

 private:
  bool receive_one();
  void note_rejections(core::Time time);
  void send_excerpts();
  void carry_out_effects();
  void wait(core::Duration timeout);
  void stop();

  std::shared_ptr<Recorder> recorder_;
  Router router_;
  std::string address_;
  core::ChiefMachine machine_;
  core::Ticket submitted_ = 0;
  Recorder::Progress confirmed_;
  core::Time next_tick_{};
  bool stopped_ = false;
};

}  // namespace gatherd::net
