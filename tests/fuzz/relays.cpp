// A chief below which are two levels of relays. The input gives the ranks' payloads, and changes
// to the frames between those three. With no change, the job must end as one with no relay does.
#include <set>

#include "base/json.h"
#include "base/row_format.h"
#include "core/chief/chief_machine.h"
#include "core/chief/rounds/combine.h"
#include "core/relay/relay_machine.h"
#include "tests/fuzz/targets.h"

namespace gatherd::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr Rank world_size = 3;

struct Change {
  std::uint8_t frame;
  std::uint8_t byte;
  std::uint16_t place;
};

bool never(const proto::Process& /*process*/) { return false; }

class Tree {
 public:
  Tree(bool has_relays, std::vector<Change> changes)
      : has_relays_(has_relays), changes_(std::move(changes)) {
    upper_.connect(now_, {}, true);
    lower_.connect(now_, {}, true);
    if (has_relays) settle();
    for (Rank rank = 0; rank < world_size; ++rank) {
      send(rank, proto::encode(proto::Hello{.rank = rank,
                                            .world_size = world_size,
                                            .incarnation = std::to_string(rank),
                                            .tells_passes = true}));
    }
    settle();
  }

  void call(proto::CallKind kind, proto::GroupId group, const Bytes& even, const Bytes& odd) {
    for (Rank rank = 0; rank < world_size; ++rank) {
      const Bytes& payload = rank % 2 == 0 ? even : odd;
      send(rank, proto::encode(proto::Contribution{.id = {0, group, 0},
                                                   .call = {.kind = kind, .step = 0, .phase = "p"},
                                                   .timeout = 60s,
                                                   .size = payload.size(),
                                                   .payload = payload}));
    }
    settle();
  }

  /// The acks of each rank, and the rows.
  std::multiset<std::string> finish() {
    chief_.stop(now_);
    serve_chief();
    parse_json(to_json(chief_.status(now_).to_dict()));
    return outcome_;
  }

 private:
  void send(Rank rank, const Bytes& frame) {
    const std::string peer = std::to_string(rank);
    last_sent_[peer] = frame;
    if (!has_relays_) return chief_.receive(now_, peer, frame);
    (rank < 2 ? lower_ : upper_).receive(now_, peer, frame);
  }

  Bytes on_its_way(const Bytes& frame) {
    if (!proto::holds<proto::Bundle>(frame)) return frame;
    std::string changed(frame.view());
    for (const Change& change : changes_) {
      if (change.frame % 16 == bundles_)
        changed[change.place % changed.size()] = static_cast<char>(change.byte);
    }
    ++bundles_;
    return Bytes(std::move(changed));
  }

  void deliver(core::Effects& effects) {
    for (const auto& [peer, frame] : std::exchange(effects.sends, {})) {
      if (peer == "upper" || peer == "lower") {
        (peer == "upper" ? upper_ : lower_).receive_from_above(now_, on_its_way(frame));
      } else if (proto::holds<proto::UnknownKeys>(frame)) {
        send(std::stoi(peer), last_sent_.at(peer));
      } else if (proto::holds<proto::Ack>(frame)) {
        outcome_.insert(peer + std::string(frame.view()));
      }
    }
    for (const core::Event& event : std::exchange(effects.events, {})) {
      require(event.text.find_first_of("\x1b\r") == std::string::npos,
              "a log line has a control character");
    }
  }

  void serve_chief() {
    chief_.combine_steps();
    core::Effects& effects = chief_.effects();
    for (; !effects.gathers.empty(); effects.gathers.pop_front())
      chief_.decide(effects.gathers.front(), core::combine(effects.gathers.front()));
    if (const auto update = chief_.take_update()) {
      for (const core::SharedRow& row : update->rows) parse_json(*outcome_.insert(line_of(*row)));
      chief_.confirm(now_, update->ticket, update->ticket);
    }
    chief_.acknowledge_batches();
    chief_.bundle_sends();
    deliver(effects);
  }

  std::vector<Bytes> serve(core::RelayMachine& relay) {
    relay.advance(now_);
    relay.send_what_is_due(now_);
    deliver(relay.below());
    return std::exchange(relay.above(), {});
  }

  void settle() {
    for (int turn = 0; turn < 8; ++turn) {
      now_ += 110ms;
      if (has_relays_) {
        for (const Bytes& frame : serve(lower_)) upper_.receive(now_, "lower", on_its_way(frame));
        for (const Bytes& frame : serve(upper_)) chief_.receive(now_, "upper", on_its_way(frame));
      }
      chief_.advance(now_);
      serve_chief();
    }
  }

  const bool has_relays_;
  const std::vector<Change> changes_;
  core::Time now_;
  core::ChiefMachine chief_{now_,
                            {.per_rank = {"p*"}},
                            {.chief_id = "chief", .accepts_key_sets = true},
                            {},
                            {never, never}};
  core::RelayMachine upper_{now_, {}, {never, never}};
  core::RelayMachine lower_{now_, {}, {never, never}};
  std::map<std::string, Bytes> last_sent_;
  std::multiset<std::string> outcome_;
  int bundles_ = 0;
};

/// Each payload is tried as a `reduce`'s and as a log batch.
std::multiset<std::string> outcome_of(Tree&& tree, std::string_view payloads) {
  constexpr std::string_view separator = "|||";
  const std::size_t end = payloads.find(separator);
  const Bytes even{std::string(payloads.substr(0, end))};
  const Bytes odd = end == std::string_view::npos
                        ? even
                        : Bytes(std::string(payloads.substr(end + separator.size())));
  tree.call(proto::CallKind::reduce, proto::whole_job, even, odd);
  tree.call(proto::CallKind::log, proto::log_group, even, odd);
  return tree.finish();
}

}  // namespace

void relays(std::string_view input) {
  if (input.empty()) return;
  proto::Reader in(input);
  const std::size_t count = in.get<std::uint8_t>() % 8;
  std::vector<Change> changes(std::min(count, (input.size() - 1) / sizeof(Change)));
  for (Change& change : changes) change = in.get<Change>();
  const std::string_view payloads = input.substr(1 + (changes.size() * sizeof(Change)));
  const auto relayed = outcome_of(Tree(true, changes), payloads);
  require(!changes.empty() || relayed == outcome_of(Tree(false, {}), payloads),
          "relays have changed an ack or a row");
}

}  // namespace gatherd::fuzz
