#pragma once

#include <map>
#include <memory>
#include <optional>

#include "core/download.h"
#include "core/worker/outbox.h"
#include "core/worker/sent_key_sets.h"

namespace gatherd::core {

/// Where a round's outcome is left for its caller.
struct Completion {
  bool done = false;
  std::optional<proto::Failure> failure;
  Bytes payload;
  /// Set if the payload is `NamedReals`.
  proto::SharedKeySet keys{};
};

/// A worker's side of its groups' rounds: at most one per group is outstanding.
class RoundClient {
 public:
  explicit RoundClient(Outbox& out) : out_(out) {}

  /// Null if the group has no round outstanding, and so may start one.
  [[nodiscard]] std::shared_ptr<const Completion> outstanding(proto::GroupId group) const;
  /// Whether a large payload is on its way, in either direction.
  [[nodiscard]] bool any_transfer() const;

  /// Fills in the round's number and size. It gives up if no outcome has come `grace` after the
  /// round's timeout. A contribution that has `keys` has no names in its payload, and is small
  /// enough to go inline with them. Throws `InvalidArgument` if this would be one group too many.
  std::shared_ptr<const Completion> start(Time now, proto::Contribution&& contribution,
                                          Duration grace);

  /// Sends what is outstanding on a connection that is new, and all later rounds.
  void connect(Time now, const proto::Welcome& chief);
  void disconnect() { connected_ = false; }
  /// A new chief makes the outstanding rounds again, so half a reply is of no use.
  void start_over();

  void receive(Time now, const proto::Ack& ack);
  void receive(Time now, const proto::Chunk& chunk);
  void receive(Time now, const proto::Fetch& fetch);
  void receive(Time now, const proto::UnknownKeys& unknown);
  void advance(Time now);
  void excuse_pause(Duration pause);

  /// Ends the groups that have a round outstanding.
  void fail_outstanding(const proto::Failure& failure);
  /// The same for the rounds whose own timeout has passed.
  void fail_overdue(Time now, const proto::Failure& failure);

  [[nodiscard]] std::vector<proto::GroupId> ended_groups() const;
  [[nodiscard]] std::map<proto::GroupId, std::uint64_t> rounds_done() const;

  /// True once after a large reply has arrived, whose memory the chief should be told to free.
  bool take_download_finished() { return std::exchange(download_finished_, false); }
  /// True once after a group was ended that the chief may think alive.
  bool take_gave_up() { return std::exchange(gave_up_, false); }

 private:
  struct Outstanding {
    Outstanding(proto::Contribution&& own, proto::Rope large, Time due, Duration own_grace)
        : contribution(std::move(own)),
          large_payload(std::move(large)),
          timeout(due),
          grace(own_grace) {}

    proto::Contribution contribution;
    proto::Rope large_payload;
    Time timeout;
    Duration grace;
    Retry retry;
    std::optional<Download> download;
    std::shared_ptr<Completion> completion = std::make_shared<Completion>();
    proto::SharedKeySet keys{};
  };

  struct Group {
    std::uint64_t rounds_done = 0;
    std::optional<Outstanding> round;
    std::optional<proto::Failure> ended;
    /// Whether a round of it has begun on this connection.
    bool is_known_to_chief = false;
  };

  /// Null unless that very round is outstanding.
  Outstanding* find(const proto::RoundId& id);
  /// Only a first try refers to a key set, or leaves out the ranks. A later one has all that a
  /// chief may need.
  bool send_by_key_set(Outstanding& round);
  void send(Time now, Outstanding& round);
  void send_as_it_is(proto::Contribution& contribution);
  void send_in_full(Outstanding& round);
  static bool is_named_by_runs(const proto::GroupSpec& group) { return group.ranks.size() > 3; }
  void request_chunks(Time now, Download& download);
  void complete(proto::GroupId id, std::optional<proto::Failure> failure, Bytes payload);

  Outbox& out_;
  std::map<proto::GroupId, Group> groups_;
  SentKeySets key_sets_;
  bool accepts_key_sets_ = false;
  bool connected_ = false;
  bool download_finished_ = false;
  bool gave_up_ = false;
};

}  // namespace gatherd::core
