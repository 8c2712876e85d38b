#include "launch/viewer.h"

#include <fmt/format.h>
#include <poll.h>

#include "base/text.h"
#include "core/wording.h"
#include "os/process.h"
#include "proto/codec.h"
#include "proto/value_codec.h"

namespace gatherd::launch {

Viewer Viewer::of_directory(std::string dir) {
  Viewer viewer;
  viewer.dir_ = std::move(dir);
  return viewer;
}

Viewer Viewer::at_address(std::string_view address) {
  Viewer viewer;
  viewer.address_ = chief_address(address);
  return viewer;
}

Value Viewer::ask(proto::StatusQuery query, core::Duration timeout) {
  query.id = ++last_id_;
  return exchange(query, timeout);
}

Value Viewer::ask(proto::ExcerptQuery query, core::Duration timeout) {
  query.id = ++last_id_;
  return exchange(query, timeout);
}

void Viewer::search() {
  Search found = address_ ? search_.at_address(*address_) : search_.in_directory(dir_);
  if (found.endpoint && (!connection_ || found.endpoint != found_.endpoint))
    connection_ = transport::connect(*found.endpoint);
  found_ = std::move(found);
}

Value Viewer::exchange(const proto::Message& query, core::Duration timeout) {
  using namespace std::chrono_literals;
  const core::Time start = os::now();
  core::Time next_try = start;
  // A busy chief ignores a query, and a reconnect loses it.
  for (core::Duration pause = 50ms; os::now() - start < timeout;) {
    if (os::now() >= next_try) {
      if (!connection_ || next_try != start) search();
      if (connection_) connection_->send(proto::encode(query));
      next_try = os::now() + std::exchange(pause, std::min<core::Duration>(2 * pause, 1s));
    }
    if (auto report = connection_ ? receive() : std::nullopt) return std::move(*report);
    pollfd socket{connection_ ? connection_->descriptor() : -1, POLLIN, 0};
    poll(&socket, 1, 20);
  }
  connection_.reset();
  throw NoAnswer(fmt::format("waited {} for {}", core::duration_text(timeout), found_.awaited));
}

std::optional<Value> Viewer::receive() {
  if (connection_->take_handshake_failure() && !was_answered_ && !found_.handshake_advice.empty())
    throw Refused(found_.handshake_advice);
  while (const auto frame = connection_->receive()) {
    const proto::Message message = proto::decode(*frame);
    if (const auto* refusal = std::get_if<proto::Refusal>(&message))
      throw Refused("the chief refused: " + printable(refusal->reason));
    if (const auto* report = std::get_if<proto::Report>(&message);
        report != nullptr && report->id == last_id_) {
      was_answered_ = true;
      return proto::decode_value(report->content);
    }
  }
  return std::nullopt;
}

}  // namespace gatherd::launch
