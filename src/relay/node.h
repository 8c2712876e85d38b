#pragma once

#include "core/relay/relay_machine.h"
#include "launch/chief_search.h"
#include "os/system.h"
#include "transport/connection.h"
#include "transport/listener.h"

namespace gatherd::relay {

/// A relay's state machine between a listener and a connection, which it replaces when its parent
/// moves, fails or sends it on. It has no thread, and only `wait` waits.
class Node {
 public:
  struct Options {
    /// With `stays`, it keeps to the parent that it is given.
    proto::RelayHello hello{};
    std::function<std::unique_ptr<transport::Connection>(const transport::Endpoint&)> connect =
        transport::connect;
    os::System system{};
  };

  /// `listener` must outlive this.
  Node(Options options, transport::Listener& listener);

  /// Handles the frames that have come, and sends what is due. False if none had come.
  bool run_turn();
  /// After a turn in which no frame came.
  void wait();
  void leave();

  /// Whether the owner should now look for the chief, and tell `found` what it saw.
  bool take_search_due();
  /// For that search: set if a relay that it was given as its parent has failed.
  std::optional<launch::Setback> take_setback() { return std::exchange(setback_, {}); }
  void found(const launch::Search& search);

  [[nodiscard]] bool has_connection() const { return connection_ != nullptr; }
  core::RelayMachine& machine() { return machine_; }

 private:
  void tick(core::Time now);
  void connect(const transport::Endpoint& endpoint, bool stays);
  void note_addresses_above();
  void follow(const proto::RelayTerms& terms);
  [[nodiscard]] core::Duration silence(core::Time now) const;
  [[nodiscard]] bool is_overdue(core::Time now) const;
  /// False if there was nothing to send.
  bool send();

  Options options_;
  transport::Listener& listener_;
  core::RelayMachine machine_;
  std::unique_ptr<transport::Connection> connection_;
  core::Time connected_{};
  launch::Search chief_;
  /// The connection is to a relay that the chief has sent it on to.
  bool was_sent_on_ = false;
  /// Those above the parent that it was given, if that is a relay, the nearest first.
  std::vector<std::string> above_parent_;
  std::optional<launch::Setback> setback_;
  core::Time next_tick_{};
  core::Time next_search_{};
  core::Time next_setback_{};
};

}  // namespace gatherd::relay
