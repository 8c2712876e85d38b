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

// Keys that are in different passes go as separate calls.
void BatchEncoder::add(const CapturedCall& call) {
  proto::LoggedCall head{names_->intern(call.phase), call.step, call.time, call.commit};
  std::optional<std::size_t> values_start;
  const auto begin_call = [&] {
    if (values_start) proto::end_logged_call(calls_, *values_start);
    values_start = proto::begin_logged_call(calls_, head);
  };
  if (tells_passes) passes_.begin_call(call.phase, call.step);
  for (proto::Reader pairs(call.values); !pairs.done();) {
    const std::string_view name = pairs.trusted_text();
    const proto::Pass pass = tells_passes ? passes_.note(name) : proto::Pass{};
    if (std::exchange(head.pass, pass) != pass || !values_start) begin_call();
    calls_.put<std::uint32_t>(names_->intern(name));
    rates_.copy_timed(calls_, proto::skip_partial(pairs), call.phase, name, call.step, call.when,
                      call.time);
  }
  if (!values_start) begin_call();
  proto::end_logged_call(calls_, values_start.value_or(0));
  if (tells_passes) passes_.end_call(call.commit);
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
