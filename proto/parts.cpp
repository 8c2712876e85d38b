#include "proto/parts.h"

#include <algorithm>

#include "proto/reader.h"
#include "proto/writer.h"

namespace gatherd::proto {

void Rope::append(Bytes piece) {
  ends_.push_back(size() + piece.size());
  pieces_.push_back(std::move(piece));
}

Bytes Rope::slice(std::uint64_t offset, std::uint64_t max_size) const {
  if (offset >= size()) return {};
  const std::uint64_t wanted = std::min(max_size, size() - offset);
  auto index = static_cast<std::size_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin());
  const Bytes& first = pieces_[index];
  const std::string_view head = first.view().substr(first.size() - (ends_[index] - offset), wanted);
  if (head.size() == wanted) return first.share(head);
  Writer out(wanted);
  out.raw(head);
  while (out.size() < wanted) out.raw(pieces_[++index].view().substr(0, wanted - out.size()));
  return std::move(out).finish();
}

Rope join_parts(const std::vector<Bytes>& parts) {
  Writer sizes;
  sizes.count(parts.size());
  for (const Bytes& part : parts) sizes.put<std::uint64_t>(part.size());
  Rope rope(std::move(sizes).finish());
  for (const Bytes& part : parts) rope.append(part);
  return rope;
}

std::vector<Bytes> split_parts(const Bytes& joined) {
  Reader in(joined.view());
  std::vector<Bytes> parts(in.count(sizeof(std::uint64_t)));
  Reader sizes(in.raw(parts.size() * sizeof(std::uint64_t)));
  for (Bytes& part : parts) part = joined.share(in.raw(sizes.get<std::uint64_t>()));
  in.expect_end();
  return parts;
}

}  // namespace gatherd::proto
