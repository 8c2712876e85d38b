#include "proto/relay_messages.h"

#include <algorithm>

#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "proto/writer.h"

namespace gatherd::proto {

void write_relayed(Writer& out, const Bundle& message) {
  out.count(message.frames.size());
  for (const Bytes& frame : message.frames) out.blob(frame.view());
  out.count(message.items.size());
  for (const Bundle::Item& item : message.items) out.put<Bundle::Item>(item);
}

void read_relayed(Reader& in, const Bytes& frame, Bundle& message) {
  message.frames.resize(in.count(sizeof(std::uint64_t)));
  for (Bytes& inner : message.frames) inner = frame.share(in.blob());
  message.items.resize(in.count(sizeof(Bundle::Item)));
  for (Bundle::Item& item : message.items) {
    item = in.get<Bundle::Item>();
    if (item.frame >= message.frames.size()) throw Malformed("a bundle lacks a frame that it uses");
  }
}

void write_relayed(Writer& out, const Folded& message) {
  out.text(message.chief_id);
  out.put<bool>(message.is_round);
  out.blob(message.body.view());
}

void read_relayed(Reader& in, const Bytes& frame, Folded& message) {
  message = {std::string(in.text(limits::name_bytes)), in.flag(), frame.share(in.blob())};
}

void write_relayed(Writer& out, const Death& message) {
  out.put<Rank>(message.rank);
  out.text(message.incarnation);
  out.blob(message.spool.view());
  if (message.bytes_before == 0 && message.bytes_after == 0) return;
  out.put<std::uint64_t>(message.bytes_before);
  out.put<std::uint64_t>(message.bytes_after);
}

void read_relayed(Reader& in, const Bytes& frame, Death& message) {
  message = {in.get<Rank>(), std::string(in.text(limits::name_bytes)), frame.share(in.blob())};
  if (in.done()) return;
  message.bytes_before = in.get<std::uint64_t>();
  message.bytes_after = in.get<std::uint64_t>();
  const std::uint64_t others = std::max(message.bytes_before, message.bytes_after);
  if (others == 0 || others > limits::spool_bytes)
    throw Malformed("a spool's other parts are empty, or too large");
}

}  // namespace gatherd::proto
