#include "core/chief/guest_desk.h"

#include <fmt/format.h>

#include "core/chief/membership/admission.h"

namespace gatherd::core {

void GuestDesk::greet(Time now, const Peer& from, const proto::Hello& hello, const Attempt* newest,
                      proto::Welcome welcome) {
  if (const Guest* known = chief_.guests.at(from);
      known != nullptr && known->incarnation != hello.incarnation)
    throw Malformed("a connection cannot speak for another worker");
  if (newest == nullptr || (!newest->running() && !hello.attempt)) return;
  // Guests must leave the ranks their descriptors.
  const std::int64_t limit = chief_.settings.connection_limit;
  // A job that has more ranks than that has relays.
  const auto ranks = static_cast<std::int32_t>(
      newest->roster().size() <= limit ? newest->roster().size() : limit / 2);
  const std::int64_t room = std::min<std::int64_t>(
      limits::guests,
      limit - ((has_descriptors_for_lanes(ranks, limit) ? 2 : 1) * std::int64_t{ranks}));
  if (!hello.attempt && chief_.guests.at(from) == nullptr &&
      std::cmp_greater_equal(chief_.guests.count(), room)) {
    const std::string reason = fmt::format(
        "the chief has {}, and no room for more: the limit is {}, and its open-file limit (ulimit "
        "-Hn)",
        counted(chief_.guests.count(), "guest"), limits::guests);
    chief_.note_refusal(now, "a guest: " + reason);
    return chief_.out.send(from, proto::Refusal{reason});
  }
  const std::size_t before = chief_.guests.count();
  const Guest& guest = chief_.guests.admit(now, from, hello);
  welcome.attempt = newest->header().number;
  chief_.out.send(from, welcome);
  if (chief_.guests.count() > before)
    lines_.say(now, Severity::info, guest.title + " joined", chief_.out);
}

void GuestDesk::receive(Time now, Guest& guest, const proto::Message& message, Attempt& newest) {
  guest.last_heard = now;
  if (const auto* batch = std::get_if<proto::Contribution>(&message)) {
    if (batch->id.group != proto::log_group) throw Malformed("a guest can only log");
    newest.steps().receive(now, guest.number, guest.stream, *batch);
  } else if (const auto* ping = std::get_if<proto::Ping>(&message)) {
    const std::uint64_t dropped_before = guest.losses.dropped_calls;
    if (std::exchange(guest.losses, ping->losses) != ping->losses)
      chief_.report_losses(now, guest.title, ping->losses, ping->last_loss);
    if (ping->losses.dropped_calls > dropped_before) newest.note_drop_of_a_guest();
    newest.send_latest_rows(guest.number, limits::latest_row_bytes);
    send_pongs(guest);
  } else if (const auto* goodbye = std::get_if<proto::Goodbye>(&message)) {
    newest.steps().finish_guests();
    dismiss(now, guest,
            goodbye->error.empty()
                ? "left"
                : "left with an error: " + printable(clip(goodbye->error, 2000)));
  } else {
    throw Malformed("a guest can only log");
  }
}

void GuestDesk::send_pongs(Guest& guest) {
  for (const proto::Pong& pong : guest.stream.pongs(chief_.on_disk))
    chief_.out.send(guest.peer, pong);
}

void GuestDesk::advance(Time now) {
  if (now < next_look_) return;
  next_look_ = now + std::chrono::seconds(1);
  for (Guest* guest : chief_.guests.present()) {
    if (now - guest->last_heard >= chief_.settings.heartbeat_timeout)
      dismiss(now, *guest, "fell silent");
  }
}

void GuestDesk::dismiss(Time now, Guest& guest, const std::string& how) {
  lines_.say(now, Severity::info, guest.title + " " + how, chief_.out);
  chief_.guests.dismiss(guest, chief_.update.marks);
}

}  // namespace gatherd::core
