#pragma once

#include <functional>
#include <optional>

#include "chief/recorder.h"
#include "chief/side_combiner.h"
#include "core/chief/chief_machine.h"
#include "os/system.h"
#include "transport/listener.h"

namespace gatherd::chief {

struct ServerConfig {
  core::ChiefSettings settings{};
  /// The `chief_id`, `process`, `dir` and `accepts_key_sets` that workers are told.
  proto::Welcome identity{};
  core::RunHistory history{};
  os::System system{};

  /// Throws `Error` if this process cannot open a connection for each rank, and relays
  /// will not spare it that.
  static ServerConfig for_this_process(core::ChiefSettings settings, std::string dir,
                                       bool has_other_hosts = false);
};

/// The stages of the chief's loop, which main_loop.cpp puts in order: its state machine between a
/// transport and a record. Not thread-safe.
class Server {
 public:
  /// The references must outlive this.
  Server(const ServerConfig& config, transport::Listener& listener, Recorder& recorder);

  /// Minds the deadlines, and calls `health_check` once a tick. Once that fails or the job is done,
  /// it ends all attempts and returns false, now and later.
  bool goes_on(const std::function<bool()>& health_check);

  /// Handles one frame, if one has come.
  void gather();
  /// Makes rows of the logged steps that every rank has finished.
  void combine_steps();
  /// A round at which every member has arrived, for `decide`. If the recorder has a doorbell, a
  /// large one goes to another thread instead, and is decided when that has combined it.
  std::optional<core::GatheredRound> take_round();
  void decide(const core::GatheredRound& round, core::Outcome&& outcome);
  /// Hands new rows to the record, and hears which it has written.
  void record();
  /// Sends every ack and answer that is due.
  void acknowledge();

  /// Whether the stages have nothing to do until a frame comes, the record answers or time passes.
  [[nodiscard]] bool is_idle();
  void wait_if_idle();

  core::JobStatus status();
  [[nodiscard]] bool has_connected_ranks() const { return machine_.has_connected_ranks(); }
  [[nodiscard]] std::uint64_t held_bytes() const { return machine_.held_bytes(); }
  /// Once it has stopped, lets remote viewers read to the end. Ignores all other messages.
  void serve_last_viewers();

 private:
  [[nodiscard]] bool is_done() const;
  void note_rejections(core::Time time);
  void send();
  void send_excerpts();
  void wait(core::Duration timeout);
  void stop();

  os::System system_;
  transport::Listener& listener_;
  Recorder& recorder_;
  core::ChiefMachine machine_;
  std::optional<SideCombiner> side_combiner_;
  core::Ticket submitted_ = 0;
  Recorder::Progress confirmed_;
  core::Time next_tick_{};
  /// Whether the last use of the listener was a `receive` that returned nothing.
  bool drained_ = false;
  bool stopped_ = false;
};

}  // namespace gatherd::chief
