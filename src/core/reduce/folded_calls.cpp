#include "core/reduce/folded_calls.h"

#include "proto/codec.h"

namespace gatherd::core {
namespace {

proto::Contribution read_head(const Bytes& frame) {
  proto::Message message = proto::decode(frame);
  auto* head = std::get_if<proto::Contribution>(&message);
  if (head == nullptr || !FoldedRoundWriter::takes(*head) || head->size != 0 || head->key_set != 0)
    throw Malformed("only a reduce or a barrier can be folded");
  return std::move(*head);
}

}  // namespace

FoldedRound::FoldedRound(const Bytes& body, proto::Reader in)
    : head(read_head(body.share(in.blob()))), fold(in), parties(in.count(12)) {
  std::size_t members = 0;
  for (Party& party : parties) {
    party = {in.count(sizeof(proto::Route)), in.blob()};
    if (party.members == 0) throw Malformed("a party of a folded round has no member");
    fold.check_call(party.call);
    members += party.members;
  }
  routes.resize(in.count(sizeof(proto::Route), limits::world_size));
  for (proto::Route& route : routes) route = in.get<proto::Route>();
  in.expect_end();
  if (members == 0 || members != routes.size())
    throw Malformed("a folded round's parties are not its members");
}

FoldedRoundWriter::FoldedRoundWriter(proto::Contribution head, KeyRules* rules)
    : head_(std::move(head)), fold_(head_.call.step ? rules : nullptr) {
  head_.size = head_.key_set = 0;
  head_.payload = {};
  head_.keys.reset();
}

bool FoldedRoundWriter::takes(const proto::Contribution& contribution) {
  const proto::CallKind kind = contribution.call.kind;
  return contribution.id.group != proto::log_group && contribution.problem.empty() &&
         contribution.payload.size() == contribution.size &&
         contribution.size <= limits::inline_payload_bytes &&
         (kind == proto::CallKind::reduce ||
          (kind == proto::CallKind::barrier && contribution.size == 0));
}

bool FoldedRoundWriter::fits(const proto::Contribution& other) const {
  return other.call == head_.call && other.site == head_.site && other.group == head_.group &&
         fold_.key_count() <= limits::keys;
}

void FoldedRoundWriter::note_times(const proto::Contribution& contribution) {
  head_.time = std::max(head_.time, contribution.time);
  head_.timeout = std::min(head_.timeout, contribution.timeout);
  if (contribution.runs && !contribution.runs->empty()) head_.runs = contribution.runs;
}

bool FoldedRoundWriter::add(proto::Route route, const proto::Contribution& contribution) {
  auto outline = fold_.add_payload(contribution.payload.view(), contribution.keys.get());
  if (!outline) return false;
  note_times(contribution);
  if (parties_.empty() || parties_.back().second != *outline)
    parties_.emplace_back(0, std::move(*outline));
  ++parties_.back().first;
  members_.push_back(route);
  return true;
}

void FoldedRoundWriter::add(FoldedRound& round) {
  note_times(round.head);
  for (const FoldedRound::Party& party : round.parties) {
    EarlyFold::Outline outline = fold_.adopt(round.fold, party.call);
    if (parties_.empty() || parties_.back().second != outline)
      parties_.emplace_back(0, std::move(outline));
    parties_.back().first += party.members;
  }
  members_.insert(members_.end(), round.routes.begin(), round.routes.end());
}

Bytes FoldedRoundWriter::finish() const {
  proto::Writer out;
  out.blob(proto::encode_contribution(head_, {}).view());
  const EarlyFold::FormNumbers forms = fold_.write(out);
  out.count(parties_.size());
  proto::Writer call;
  for (const auto& [members, outline] : parties_) {
    call.clear();
    outline.write(call, forms);
    out.count(members);
    out.blob(call.view());
  }
  out.count(members_.size());
  for (const proto::Route route : members_) out.put<proto::Route>(route);
  return std::move(out).finish();
}

FoldedBatches::FoldedBatches(Bytes body) : encoded(std::move(body)) {
  proto::Reader in(encoded.view());
  phases.resize(in.count(4));
  for (std::string_view& phase : phases) phase = in.text(limits::name_bytes);
  std::vector<std::pair<std::uint32_t, std::int64_t>> steps(in.count(24));
  for (auto& [phase, step] : steps) {
    phase = in.get<std::uint32_t>();
    step = in.get<std::int64_t>();
    folds_.emplace_back(in);
  }
  calls_.resize(in.count(29));
  for (auto& [call, fold] : calls_) {
    call = proto::read_logged_call(in, phases.size());
    if (call.values.empty()) continue;
    proto::Reader values(call.values);
    const auto number = values.get<std::uint32_t>();
    if (number >= steps.size() || steps[number] != std::pair(call.phase, call.step) ||
        call.dropped_through >= 0)
      throw Malformed("a folded call does not belong to its step");
    fold = &folds_[number];
    call.values = values.rest();
    fold->check_call(call.values);
  }
  std::span<Call> rest = calls_;
  for (std::size_t left = in.count(28, limits::world_size); left > 0; --left) {
    Batch batch{in.get<proto::Route>(),
                {in.get<std::uint32_t>(), proto::log_group, in.get<std::uint64_t>()},
                in.get<std::uint64_t>()};
    batch.calls = rest.first(in.count(0, rest.size()));
    rest = rest.subspan(batch.calls.size());
    batches.push_back(batch);
  }
  in.expect_end();
  if (!rest.empty()) throw Malformed("a folded call is in no batch");
}

FoldedBatchesWriter::Call& FoldedBatchesWriter::add_call(proto::LoggedCall call,
                                                         std::string_view phase) {
  call.phase = phases_.intern(phase);
  Step* step = nullptr;
  if (!call.values.empty() && call.dropped_through < 0)
    step = &steps_.try_emplace({call.phase, call.step}, rules_).first->second;
  return calls_.emplace_back(Call{call, step});
}

void FoldedBatchesWriter::add(proto::Route route, proto::RoundId id, const proto::LogBatch& batch) {
  batches_.push_back({{route, id, batch.follows}, batch.calls.size()});
  for (const proto::LoggedCall& call : batch.calls) {
    Call& added = add_call(call, batch.names[call.phase]);
    if (added.step == nullptr) continue;
    batch.for_each_value(call, [&](std::string_view name, const Partial& partial) {
      added.step->fold.add_and_note(name, call.pass.number, partial);
    });
    added.outline = added.step->fold.take_outline();
  }
}

void FoldedBatchesWriter::add(FoldedBatches& folded) {
  for (const FoldedBatches::Batch& batch : folded.batches) {
    batches_.emplace_back(batch, batch.calls.size());
    for (const auto& [call, fold] : batch.calls) {
      Call& added = add_call(call, folded.phases[call.phase]);
      if (added.step != nullptr) added.outline = added.step->fold.adopt(*fold, call.values);
    }
  }
}

Bytes FoldedBatchesWriter::finish() {
  proto::Writer out;
  proto::write_log_names(out, phases_.names());
  out.count(steps_.size());
  std::size_t number = 0;
  for (auto& [place, step] : steps_) {
    out.put<std::uint32_t>(place.first);
    out.put<std::int64_t>(place.second);
    step.forms = step.fold.write(out);
    step.number = number++;
  }
  out.count(calls_.size());
  for (const auto& [call, step, outline] : calls_) {
    const std::size_t values_start = proto::begin_logged_call(out, call);
    if (step != nullptr) {
      out.count(step->number);
      outline.write(out, step->forms);
    }
    proto::end_logged_call(out, values_start);
  }
  out.count(batches_.size());
  for (const auto& [batch, calls] : batches_) {
    out.put<proto::Route>(batch.route);
    out.put<std::uint32_t>(batch.id.attempt);
    out.put<std::uint64_t>(batch.id.round);
    out.put<std::uint64_t>(batch.follows);
    out.count(calls);
  }
  return std::move(out).finish();
}

}  // namespace gatherd::core
