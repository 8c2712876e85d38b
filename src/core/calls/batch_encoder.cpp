#include "core/calls/batch_encoder.h"

namespace gatherd::core {

void BatchEncoder::begin(const StepRanges& gaps) {
  names_ = std::make_unique<NameIndex>();
  if (calls_.capacity() > 4 * full_batch_bytes) calls_ = {};
  calls_.clear();
  for (const auto& [phase, range] : gaps) {
    proto::begin_logged_call(
        calls_,
        {.phase = names_->intern(phase), .step = range.first, .dropped_through = range.last});
  }
}

proto::Pass BatchEncoder::read_values(const CapturedCall& call) {
  values_.clear();
  for (proto::Reader pairs(call.values); !pairs.done();) {
    const std::string_view name = pairs.trusted_text();
    values_.emplace_back(name, proto::skip_partial(pairs));
  }
  if (!tells_passes) return {};
  passes_.begin_call(call.phase, call.step);
  for (const auto& [name, partial] : values_) passes_.add_key(name);
  return passes_.end_call(call.commit);
}

void BatchEncoder::add(const CapturedCall& call) {
  const std::size_t values_start = proto::begin_logged_call(
      calls_,
      {names_->intern(call.phase), call.step, call.time, call.commit, {}, read_values(call)});
  for (const auto& [name, partial] : values_) {
    calls_.put<std::uint32_t>(names_->intern(name));
    rates_.copy_timed(calls_, partial, call.phase, name, call.step, call.when, call.time);
  }
  proto::end_logged_call(calls_, values_start);
}

BatchEncoder::Body BatchEncoder::finish() {
  table_.clear();
  proto::write_log_names(table_, names_->names());
  names_.reset();
  return {table_.view(), calls_.view()};
}

void BatchEncoder::write_state(proto::Writer& out) const {
  out.put<bool>(tells_passes);
  passes_.write(out);
  rates_.write(out);
}

void BatchEncoder::read_state(proto::Reader& in) {
  tells_passes = in.flag();
  passes_ = Passes::read(in);
  rates_ = RateClock::read(in);
}

}  // namespace gatherd::core
