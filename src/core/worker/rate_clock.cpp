#include "core/worker/rate_clock.h"

#include "proto/wire_limits.h"

namespace gatherd::core {

void RateClock::copy_timed(proto::Writer& out, std::string_view encoded, std::string_view phase,
                           std::string_view key, std::optional<std::int64_t> step, Time when) {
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
  }
  proto::write_partial(out, rate);
}

}  // namespace gatherd::core
