#pragma once

#include "core/chief/chief_context.h"
#include "core/chief/membership/relay_links.h"
#include "core/chief/rounds/key_set_table.h"
#include "core/relay/death_watch.h"
#include "core/relay/held_batches.h"
#include "core/relay/held_rounds.h"

namespace gatherd::core {

/// A whole relay but for its sockets and its clock. Not thread-safe.
///
/// It decides nothing: every ack follows one of the chief's, and workers send again what has had
/// none. So to lose a relay is to lose some frames, which the protocol allows.
///
/// The owner feeds it frames, calls `advance` every `tick`, and calls `send_what_is_due` when no
/// frame waits, and at `next_due`. It then empties `below()` and `above()`.
class RelayMachine {
 public:
  RelayMachine(Time now, proto::RelayHello hello, ProcessProbes probes, LaneProbes lanes = {});
  RelayMachine(const RelayMachine&) = delete;
  RelayMachine& operator=(const RelayMachine&) = delete;
  ~RelayMachine() = default;

  /// There is a new connection upwards. `upstream` is where its workers can go if it fails.
  void connect(Time now, std::string upstream, bool stays);
  /// Where its workers can go if `upstream` has failed as well.
  void set_further(std::vector<std::string> further) { further_ = std::move(further); }
  void receive(Time now, const Peer& from, const Bytes& frame);
  void receive_from_above(Time now, const Bytes& frame);
  void advance(Time now);
  void send_what_is_due(Time now);
  [[nodiscard]] Time next_due() const;
  /// It will tell its workers to go around it.
  void decline(std::string reason) { refusal_ = std::move(reason); }
  /// Before it stops.
  void leave(Time now);

  Effects& below() { return below_; }
  std::vector<Bytes>& above() { return above_; }

  /// Terms that send it to another parent.
  std::optional<proto::RelayTerms> take_redirection() { return std::exchange(redirection_, {}); }
  /// Those of its parent, or the defaults.
  [[nodiscard]] const proto::RelayTerms& terms() const { return terms_; }
  /// Whether the parent knows the present connection.
  [[nodiscard]] bool is_placed() const { return is_placed_; }
  [[nodiscard]] Duration silence(Time now) const { return now - last_heard_above_; }
  [[nodiscard]] const std::optional<std::string>& refusal() const { return refusal_; }
  [[nodiscard]] bool has_ranks() const {
    return deaths_.has_the_living() || !routes_.present().empty();
  }
  [[nodiscard]] bool is_unused(Time now) const;

 private:
  void unpack(Time now, const Peer& from, const proto::Bundle& bundle);
  void greet(Time now, const Peer& from, const proto::RelayHello& hello);
  /// Anything from a worker or a viewer.
  void pass_up(Time now, const Peer& from, const Bytes& frame);
  void receive_hello(Time now, Routes::Way& way, const Bytes& frame);
  void receive_contribution(Time now, Routes::Way& way, const Bytes& frame);
  void receive_repeat(Time now, const Routes::Way& way, const Bytes& frame);
  void receive_fold(Time now, RelayLinks::LinkId link, const proto::Folded& folded);
  void show_life(Time now, const Routes::Way& way);
  void receive_terms(proto::RelayTerms terms);
  void pass_down(const proto::Bundle& bundle);
  [[nodiscard]] Bytes with_own_lane(const Bytes& frame) const;
  void tell_of_deaths(Time now);
  /// So that what goes up next does not overtake it.
  void release_all(Time now);
  [[nodiscard]] bool is_cut_off(Time now) const;

  proto::RelayHello hello_;
  std::function<std::string()> lane_offer_;
  proto::RelayTerms terms_;
  KeyRules rules_;
  Effects below_;
  std::vector<Bytes> above_;
  RelayLinks children_;
  Routes routes_;
  KeySetTable key_sets_;
  DeathWatch deaths_;
  Upward upward_;
  HeldRounds rounds_{routes_, rules_, upward_};
  HeldBatches batches_{routes_, rules_, upward_};

  std::string upstream_;
  std::vector<std::string> further_;
  std::optional<proto::RelayTerms> redirection_;
  std::optional<std::string> refusal_;
  bool is_placed_ = false;
  bool was_ever_placed_ = false;
  Time next_hello_ = Time::max();
  Time last_heard_above_;
  Time last_heard_below_;
};

}  // namespace gatherd::core
