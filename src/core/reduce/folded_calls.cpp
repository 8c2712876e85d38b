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
  id = {.group = proto::log_group, .round = in.get<std::uint64_t>()};
  phases.resize(in.count(4));
  for (std::string_view& phase : phases) phase = in.text(limits::name_bytes);
  batches.resize(in.count(sizeof(Batch), limits::world_size));
  if (batches.empty()) throw Malformed("a fold has no batch");
  for (Batch& batch : batches) {
    batch = in.get<Batch>();
    if (batch.party > parties.size()) throw Malformed("a fold's parties are out of order");
    if (batch.party == parties.size()) parties.emplace_back();
  }
  for (auto& [attempt, calls] : parties) {
    attempt = in.get<std::uint32_t>();
    calls.resize(in.count(29));
    for (proto::LoggedCall& call : calls) {
      call = proto::read_logged_call(in, phases.size());
      if (has_tally(call)) Tally::check(call.values, batches.size());
    }
  }
  in.expect_end();
}

template <class AddValues>
std::uint32_t FoldedBatchesWriter::join_party(std::uint32_t attempt,
                                              std::span<const proto::LoggedCall> calls,
                                              std::span<const std::string_view> phases,
                                              AddValues add_values) {
  FoldedBatches::Party party{attempt};
  party.calls.reserve(calls.size());
  proto::Writer shared;
  shared.put<std::uint32_t>(attempt);
  for (const proto::LoggedCall& call : calls) {
    const bool has_values = !call.values.empty() && call.dropped_through < 0;
    proto::LoggedCall& bare = party.calls.emplace_back(call);
    bare.phase = phases_.intern(phases[call.phase]);
    bare.time = std::numeric_limits<double>::lowest();
    bare.values = has_values ? FoldedBatches::in_earlier_call : "";
    proto::begin_logged_call(shared, bare);
    shared.put<bool>(has_values);
    if (has_values) add_values(call, tallies_[{bare.phase, bare.step, bare.pass}]);
  }
  const auto [known, is_new] =
      party_numbers_.try_emplace(std::string(shared.view()), parties_.size());
  if (is_new) parties_.push_back(std::move(party));
  std::vector<proto::LoggedCall>& joined = parties_[known->second].calls;
  for (std::size_t i = 0; i < calls.size(); ++i)
    joined[i].time = std::max(joined[i].time, calls[i].time);
  return known->second;
}

void FoldedBatchesWriter::add(proto::Route route, proto::RoundId id, const proto::LogBatch& batch,
                              KeyRules& rules) {
  const auto sender = static_cast<Rank>(batches_.size());
  const std::uint32_t party = join_party(id.attempt, batch.calls, batch.names,
                                         [&](const proto::LoggedCall& call, Tally& tally) {
                                           tally.add_call(sender, batch, call, rules);
                                         });
  batches_.push_back({route, party, id.round, batch.follows});
}

void FoldedBatchesWriter::add(const FoldedBatches& folded) {
  const auto first_sender = static_cast<Rank>(batches_.size());
  const auto merge = [&](const proto::LoggedCall& call, Tally& tally) {
    if (FoldedBatches::has_tally(call))
      tally.merge(call.values, [&](Rank sender) { return first_sender + sender; });
  };
  std::vector<std::uint32_t> own_numbers;
  own_numbers.reserve(folded.parties.size());
  for (const auto& [attempt, calls] : folded.parties)
    own_numbers.push_back(join_party(attempt, calls, folded.phases, merge));
  for (const FoldedBatches::Batch& batch : folded.batches)
    batches_.emplace_back(batch).party = own_numbers[batch.party];
}

Bytes FoldedBatchesWriter::finish(std::uint64_t number) && {
  proto::Writer out;
  out.put<std::uint64_t>(number);
  proto::write_log_names(out, phases_.names());
  out.count(batches_.size());
  for (const FoldedBatches::Batch& batch : batches_) out.put<FoldedBatches::Batch>(batch);
  for (const auto& [attempt, calls] : parties_) {
    out.put<std::uint32_t>(attempt);
    out.count(calls.size());
    for (const proto::LoggedCall& call : calls) {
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
