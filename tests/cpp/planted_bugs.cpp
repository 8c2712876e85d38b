#include "tests/cpp/planted_bugs.h"

#include "proto/value_codec.h"

namespace gatherd::test {

void plant_in_effects(Bug bug, const core::Peer& peer, const Bytes& frame, core::Effects& effects) {
  if (bug == Bug::chief_leaves_out_a_rank && !effects.gathers.empty() &&
      effects.gathers.back().ranks.size() > 1) {
    effects.gathers.back().payloads.back() = {};
  }
  if (bug != Bug::chief_acks_before_all_have_come) return;
  const proto::Message message = proto::decode(frame);
  const auto* contribution = std::get_if<proto::Contribution>(&message);
  if (contribution == nullptr || contribution->id.group == proto::log_group) return;
  const Bytes result = proto::encode_dict({{"x", 0}});
  effects.send(peer, proto::Ack{.id = contribution->id, .size = result.size(), .payload = result});
}

Bytes plant_in_frame(Bug bug, Rank rank, const Bytes& frame) {
  if (bug == Bug::nothing) return frame;
  proto::Message message = proto::decode(frame);
  if (bug == Bug::chief_never_says_farewell && std::holds_alternative<proto::Farewell>(message))
    return {};
  auto* ack = std::get_if<proto::Ack>(&message);
  if (bug == Bug::chief_tells_one_rank_another_outcome && rank == 1 && ack != nullptr &&
      ack->id.group != proto::log_group) {
    ack->failure = {.kind = proto::FailureKind::timeout};
  }
  return proto::encode(message);
}

}  // namespace gatherd::test
