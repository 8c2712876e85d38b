#include "record/journal.h"

#include <fcntl.h>
#include <unistd.h>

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
  if (in.raw(trailer.size()) != trailer) throw proto::Malformed("the entry is torn");
  return entry;
}

}  // namespace

std::optional<Journal::Entry> Journal::read() const {
  const std::string content = os::read_file(path_, 1024 * limits::mib).value_or("");
  std::optional<Entry> last;
  try {
    for (proto::Reader in(content); !in.done();) last = decode(in);
  } catch (const proto::Malformed&) {
    return last;
  }
  return last;
}

void Journal::write(const Entry& entry) {
  constexpr std::uint64_t largest = 4 * limits::mib;
  if (!file_ || size_ > largest) return replace_with(entry);
  const proto::Writer encoded = encode(entry);
  size_ += encoded.size();
  if (os::write_fully(file_.get(), encoded.view()) != encoded.size()) {
    const std::string failure = os::failure_text("write", path_);
    file_ = {};
    throw Error(failure);
  }
}

void Journal::replace_with(const Entry& entry) {
  const proto::Writer encoded = encode(entry);
  file_ = {};
  os::replace_file(path_, encoded.view());
  file_ = os::open_file(path_, O_WRONLY | O_APPEND);
  size_ = encoded.size();
}

void Journal::remove() const { unlink(path_.c_str()); }

}  // namespace gatherd::record
