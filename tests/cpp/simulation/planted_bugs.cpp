#include "tests/cpp/simulation/planted_bugs.h"

#include "proto/codec.h"
#include "proto/value_codec.h"

namespace gatherd::test {
namespace {

std::optional<proto::Contribution> collective_in(const Bytes& frame) {
  const proto::Message message = proto::decode(frame);
  const auto* contribution = std::get_if<proto::Contribution>(&message);
  if (contribution == nullptr || contribution->id.group == proto::log_group) return std::nullopt;
  return *contribution;
}

}  // namespace

Bytes plant_on_the_way_up(Bug bug, Rank rank, const Bytes& frame) {
  auto call =
      bug == Bug::chief_leaves_out_a_rank && rank == 1 ? collective_in(frame) : std::nullopt;
  if (call) call->size = 0;
  return call ? proto::encode_contribution(*call, {}) : frame;
}

Bytes plant_as_answer(Bug bug, const Bytes& frame) {
  const auto call =
      bug == Bug::chief_acks_before_all_have_come ? collective_in(frame) : std::nullopt;
  if (!call) return {};
  const Bytes result = proto::encode_dict({{"x", 0}});
  return proto::encode(proto::Ack{.id = call->id, .size = result.size(), .payload = result});
}

Bytes plant_on_the_way_down(Bug bug, Rank rank, const Bytes& frame) {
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
