#include "record/writing/journal.h"

#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "proto/writer.h"

namespace gatherd::record {
namespace {

/// Ends each entry, which a torn one therefore lacks.
constexpr std::string_view trailer = "gatherd journal 1\n";

proto::Writer encode(const Journal::Entry& entry) {
  proto::Writer out(entry.rows.size() + 4096);
  out.count(entry.marks.size());
  for (const auto& [attempt, marks] : entry.marks) {
    out.put<core::AttemptNumber>(attempt);
    out.put<std::uint32_t>(marks.generation);
    out.count(marks.batches.size());
    for (const auto& [rank, batches] : marks.batches) {
      out.put<Rank>(rank);
      out.put<std::uint64_t>(batches);
    }
    out.count(marks.steps.size());
    for (const auto& [phase, step] : marks.steps) {
      out.text(phase);
      out.put<std::int64_t>(step);
    }
  }
  out.put<std::uint64_t>(entry.offset);
  out.blob(entry.rows);
  out.raw(trailer);
  return out;
}

Journal::Entry decode(proto::Reader& in) {
  Journal::Entry entry;
  for (std::size_t attempts = in.count(12); attempts > 0; --attempts) {
    core::LogMarks& marks =
        entry.marks.emplace(in.get<core::AttemptNumber>(), core::LogMarks{})->second;
    marks.generation = in.get<std::uint32_t>();
    for (std::size_t ranks = in.count(12); ranks > 0; --ranks) {
      const auto rank = in.get<Rank>();
      marks.batches[rank] = in.get<std::uint64_t>();
    }
    for (std::size_t phases = in.count(12); phases > 0; --phases) {
      const std::string phase(in.text(limits::name_bytes));
      marks.steps[phase] = in.get<std::int64_t>();
    }
  }
  entry.offset = in.get<std::uint64_t>();
  entry.rows = in.blob();
  // A loss of power may leave a page of zeros in the middle.
  if (in.raw(trailer.size()) != trailer || entry.rows.find('\0') != std::string::npos)
    throw Malformed("the entry is torn");
  return entry;
}

}  // namespace

Journal::Content Journal::read() const {
  const std::string bytes = disk_.read(path_).value_or("");
  Content content;
  try {
    for (proto::Reader in(bytes); !in.done();) {
      Entry entry = decode(in);
      content.marks = std::move(entry.marks);
      content.appends.emplace_back(entry.offset, std::move(entry.rows));
    }
  } catch (const Malformed&) {
    return content;
  }
  return content;
}

bool Journal::is_spent() const { return !file_ || size_ > 4 * limits::mib; }

void Journal::append(const Entry& entry, bool synced) {
  std::string encoded(encode(entry).view());
  size_ += encoded.size();
  auto file = std::move(file_);
  file->append(encoded);
  if (synced) file->sync();
  file_ = std::move(file);
}

void Journal::replace_with(const Entry& entry) {
  const proto::Writer encoded = encode(entry);
  file_.reset();
  disk_.replace(path_, encoded.view());
  file_ = disk_.open(path_);
  size_ = encoded.size();
}

}  // namespace gatherd::record
