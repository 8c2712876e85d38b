#include "core/reduce/folded_calls.h"

#include "proto/codec.h"

namespace gatherd::core {

bool can_fold_early(const proto::Contribution& contribution) {
  const proto::CallKind kind = contribution.call.kind;
  return contribution.id.group != proto::log_group && contribution.problem.empty() &&
         contribution.payload.size() == contribution.size &&
         contribution.size <= limits::inline_payload_bytes &&
         (kind == proto::CallKind::reduce ||
          (kind == proto::CallKind::barrier && contribution.size == 0));
}

bool add_contribution(Tally& tally, Rank sender, const proto::Contribution& contribution,
                      KeyRules& rules) {
  const std::string_view payload = contribution.payload.view();
  try {
    for_each_named(payload, contribution.keys.get(),
                   [](std::string_view, proto::Reader& in) { skip_partial(in); });
  } catch (const Malformed&) {
    return false;
  }
  // A round with no step has no row, in which a rank's own values could show.
  KeyRules no_rules;
  for_each_named(payload, contribution.keys.get(), [&](std::string_view name, proto::Reader& in) {
    tally.add(name, in, contribution.call.step ? rules : no_rules);
  });
  tally.end_call(sender);
  return true;
}

FoldedRound::FoldedRound(const Bytes& body) {
  proto::Reader in(body.view());
  proto::Message message = proto::decode(body.share(in.blob()));
  auto* call = std::get_if<proto::Contribution>(&message);
  if (call == nullptr || !can_fold_early(*call) || call->size != 0 || call->key_set != 0)
    throw Malformed("only a reduce or a barrier can be folded");
  head = std::move(*call);
  routes.resize(in.count(sizeof(proto::Route), limits::world_size));
  if (routes.empty()) throw Malformed("a folded round has no member");
  for (proto::Route& route : routes) route = in.get<proto::Route>();
  tally = in.rest();
  Tally::check(tally, routes.size());
}

FoldedRoundWriter::FoldedRoundWriter(proto::Contribution head) : head_(std::move(head)) {
  head_.size = head_.key_set = 0;
  head_.payload = {};
  head_.keys.reset();
}

bool FoldedRoundWriter::fits(const proto::Contribution& other) const {
  return other.call == head_.call && other.site == head_.site && other.group == head_.group &&
         tally_.key_count() <= limits::keys;
}

void FoldedRoundWriter::note_times(const proto::Contribution& contribution) {
  head_.time = std::max(head_.time, contribution.time);
  head_.timeout = std::min(head_.timeout, contribution.timeout);
  if (contribution.runs && !contribution.runs->empty()) head_.runs = contribution.runs;
}

bool FoldedRoundWriter::add(proto::Route route, const proto::Contribution& contribution,
                            KeyRules& rules) {
  if (!add_contribution(tally_, static_cast<Rank>(routes_.size()), contribution, rules))
    return false;
  note_times(contribution);
  routes_.push_back(route);
  return true;
}

void FoldedRoundWriter::add(const FoldedRound& round) {
  note_times(round.head);
  tally_.merge(round.tally,
               [&](Rank sender) { return static_cast<Rank>(routes_.size()) + sender; });
  routes_.insert(routes_.end(), round.routes.begin(), round.routes.end());
}

Bytes FoldedRoundWriter::finish() const {
  proto::Writer out;
  out.blob(proto::encode_contribution(head_, {}).view());
  out.count(routes_.size());
  for (const proto::Route route : routes_) out.put<proto::Route>(route);
  tally_.encode(out);
  return std::move(out).finish();
}

FoldedBatches::FoldedBatches(Bytes body) : encoded(std::move(body)) {
  proto::Reader in(encoded.view());
  phases.resize(in.count(4));
  for (std::string_view& phase : phases) phase = in.text(limits::name_bytes);
  batches.resize(in.count(28, limits::world_size));
  for (Batch& batch : batches) {
    batch = {in.get<proto::Route>(),
             {in.get<std::uint32_t>(), proto::log_group, in.get<std::uint64_t>()},
             in.get<std::uint64_t>()};
    batch.calls.resize(in.count(29));
    for (proto::LoggedCall& call : batch.calls) {
      call = proto::read_logged_call(in, phases.size());
      if (has_tally(call)) Tally::check(call.values, batches.size());
    }
  }
  in.expect_end();
}

Tally* FoldedBatchesWriter::add_call(proto::LoggedCall call, std::string_view phase) {
  const bool has_values = !call.values.empty() && call.dropped_through < 0;
  call.phase = phases_.intern(phase);
  call.values = has_values ? FoldedBatches::in_earlier_call : "";
  batches_.back().calls.push_back(call);
  return has_values ? &tallies_[{call.phase, call.step, call.pass}] : nullptr;
}

void FoldedBatchesWriter::add(proto::Route route, proto::RoundId id, const proto::LogBatch& batch,
                              KeyRules& rules) {
  const auto sender = static_cast<Rank>(batches_.size());
  batches_.push_back({route, id, batch.follows});
  for (const proto::LoggedCall& call : batch.calls) {
    Tally* tally = add_call(call, batch.names[call.phase]);
    if (tally != nullptr) tally->add_call(sender, batch, call, rules);
  }
}

void FoldedBatchesWriter::add(const FoldedBatches& folded) {
  const auto first_sender = static_cast<Rank>(batches_.size());
  for (const FoldedBatches::Batch& batch : folded.batches) {
    batches_.push_back({batch.route, batch.id, batch.follows});
    for (const proto::LoggedCall& call : batch.calls) {
      Tally* tally = add_call(call, folded.phases[call.phase]);
      if (tally != nullptr && FoldedBatches::has_tally(call))
        tally->merge(call.values, [&](Rank sender) { return first_sender + sender; });
    }
  }
}

Bytes FoldedBatchesWriter::finish() && {
  proto::Writer out;
  proto::write_log_names(out, phases_.names());
  out.count(batches_.size());
  for (const FoldedBatches::Batch& batch : batches_) {
    out.put<proto::Route>(batch.route);
    out.put<std::uint32_t>(batch.id.attempt);
    out.put<std::uint64_t>(batch.id.round);
    out.put<std::uint64_t>(batch.follows);
    out.count(batch.calls.size());
    for (const proto::LoggedCall& call : batch.calls) {
      const std::size_t values_start = proto::begin_logged_call(out, call);
      const auto unsent = tallies_.find({call.phase, call.step, call.pass});
      if (call.values.empty() || unsent == tallies_.end()) {
        out.raw(call.values);
      } else {
        tallies_.extract(unsent).mapped().encode(out);
      }
      proto::end_logged_call(out, values_start);
    }
  }
  return std::move(out).finish();
}

}  // namespace gatherd::core
