// The decoder, and behind it a chief, a relay and a worker that are in the middle of a job.
#include "base/json.h"
#include "base/row_format.h"
#include "core/chief/chief_machine.h"
#include "core/chief/rounds/combine.h"
#include "core/relay/relay_machine.h"
#include "core/worker/worker_machine.h"
#include "tests/fuzz/targets.h"

namespace gatherd::fuzz {
namespace {

using namespace std::chrono_literals;

/// Its attempt, ranks and group are those of golden.txt, which the fuzzer starts from.
class ChiefUnderFire {
 public:
  ChiefUnderFire() {
    for (const Rank rank : {0, 2}) {
      take(rank,
           proto::encode(proto::Hello{
               .rank = rank, .world_size = 4, .incarnation = std::to_string(rank), .attempt = 1}));
    }
  }

  void take(Rank sender, const Bytes& frame) {
    now_ += 300ms;
    chief_.receive(now_, std::to_string(sender), frame);
    chief_.advance(now_);
    serve();
  }

  void finish() {
    chief_.stop(now_);
    serve();
    parse_json(to_json(chief_.status(now_).to_dict()));
  }

 private:
  void serve() {
    chief_.combine_steps();
    core::Effects& effects = chief_.effects();
    for (; !effects.gathers.empty(); effects.gathers.pop_front())
      chief_.decide(effects.gathers.front(), core::combine(effects.gathers.front()));
    if (const auto update = chief_.take_update()) {
      for (const core::SharedRow& row : update->rows) parse_json(line_of(*row));
      chief_.confirm(now_, update->ticket, update->ticket);
    }
    chief_.acknowledge_batches();
    chief_.bundle_sends();
    for (const auto& [peer, frame] : std::exchange(effects.sends, {})) proto::decode(frame);
    for (const core::Event& event : std::exchange(effects.events, {})) {
      require(event.text.find_first_of("\x1b\r") == std::string::npos,
              "a log line has a control character");
    }
  }

  core::Time now_;
  core::ChiefMachine chief_{
      now_,
      {.world_size = 4, .max_round_bytes = limits::mib, .per_rank = {"l*"}},
      {.accepts_key_sets = true},
      {},
      {[](const proto::Process&) { return false; }, [](const proto::Process&) { return false; }}};
};

void as_frames(std::string_view input) {
  ChiefUnderFire chief;
  core::WorkerMachine worker({}, {.hello = {.incarnation = "w"},
                                  .has_ended = [](const proto::Process&) { return false; }});
  worker.connect({});
  const auto never = [](const proto::Process& /*process*/) { return false; };
  core::RelayMachine relay({}, {}, {never, never});
  relay.connect({}, {}, false);
  for (Rank turn = 0; !input.empty(); ++turn) {
    const Bytes frame{std::string(input.substr(0, input.find("GD\1", 1)))};
    input.remove_prefix(frame.size());
    // Rank 1's connection is a stranger's.
    chief.take(turn % 3, frame);
    worker.receive({}, frame);
    const core::Time now = core::Time() + (turn * 300ms);
    relay.receive_from_above(now, frame);
    relay.receive(now, std::to_string(turn % 3), frame);
    relay.advance(now);
    relay.send_what_is_due(now);
    proto::Message message;
    try {
      message = proto::decode(frame);
    } catch (const Malformed&) {
      continue;
    }
    const Bytes again = proto::encode(message);
    require(proto::encode(proto::decode(again)).view() == again.view(),
            "a message changes on its way");
  }
  chief.finish();
}

void as_payloads(const Bytes& payload) {
  using proto::CallKind;
  ChiefUnderFire chief;
  const proto::GroupSpec pair{"pair", {0, 2}};
  std::uint64_t round = 0;
  for (const CallKind kind :
       {CallKind::log, CallKind::reduce, CallKind::allreduce, CallKind::merge}) {
    const proto::RoundId id = kind == CallKind::log ? proto::RoundId{1, proto::log_group, 0}
                                                    : proto::RoundId{1, pair.id(), round++};
    const Bytes frame =
        proto::encode(proto::Contribution{.id = id,
                                          .group = pair,
                                          .call = {.kind = kind, .step = 0, .arguments = "op=mean"},
                                          .timeout = 60s,
                                          .size = payload.size(),
                                          .payload = payload});
    for (const Rank rank : {0, 2}) chief.take(rank, frame);
  }
  chief.finish();
}

}  // namespace

void wire(std::string_view input) {
  if (input.starts_with("GD")) return as_frames(input);
  as_payloads(Bytes(std::string(input)));
}

}  // namespace gatherd::fuzz
