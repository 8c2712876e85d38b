#include "core/calls/rate_clock.h"

#include "proto/wire_limits.h"

namespace gatherd::core {

void RateClock::copy_timed(proto::Writer& out, std::string_view encoded, std::string_view phase,
                           std::string_view key, std::optional<std::int64_t> step, Time when,
                           double wall_time) {
  if (!proto::is_rate(encoded)) return out.raw(encoded);
  proto::Reader in(encoded);
  proto::Partial rate = proto::read_partial(in);
  if (auto& cell = std::get<proto::Cell>(rate.state); cell.weight > 0) {
    if (keys_.size() >= limits::keys) reset();
    Entry& entry = keys_
                       .try_emplace({std::string(phase), std::string(key), rate.share},
                                    Entry{step, when, when})
                       .first->second;
    const Duration elapsed = std::max(when - std::exchange(entry.last, when), Duration(1));
    cell.weight =
        when == entry.first || (step && step == entry.first_step) ? 0 : Seconds(elapsed).count();
    rate.end_time = wall_time;
  }
  proto::write_partial(out, rate);
}

void RateClock::write(proto::Writer& out) const {
  out.count(keys_.size());
  for (const auto& [name, entry] : keys_) {
    out.text(std::get<0>(name));
    out.text(std::get<1>(name));
    out.put<proto::Share>(std::get<2>(name));
    out.put<std::int64_t>(entry.first_step.value_or(-1));
    out.put<Time>(entry.first);
    out.put<Time>(entry.last);
  }
}

RateClock RateClock::read(proto::Reader& in) {
  RateClock clock;
  for (std::size_t left = in.count(1, limits::keys); left > 0; --left) {
    Entry& entry = clock.keys_[{std::string(in.text(limits::name_bytes)),
                                std::string(in.text(limits::name_bytes)), in.get<proto::Share>()}];
    if (const auto step = in.get<std::int64_t>(); step >= 0) entry.first_step = step;
    entry.first = in.get<Time>();
    entry.last = in.get<Time>();
    if (entry.last < Time()) throw Malformed("a time is negative");
  }
  return clock;
}

}  // namespace gatherd::core
