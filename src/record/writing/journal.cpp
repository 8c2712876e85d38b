#include "record/writing/journal.h"

#include <algorithm>

#include "proto/reader.h"
#include "proto/wire_limits.h"
#include "proto/writer.h"

namespace gatherd::record {
namespace {

/// Start each entry. In format 1 an entry starts with a count of attempts, which is never these.
constexpr std::uint32_t lead = UINT32_MAX - 1;
constexpr std::uint32_t lead_of_format_2 = UINT32_MAX;
/// Ends each entry, which a torn one therefore lacks.
constexpr std::string_view trailer = "gatherd journal 1\n";

void write_name(proto::Writer& out, const core::InPhase& name) {
  out.put<core::AttemptNumber>(std::get<0>(name));
  out.text(std::get<1>(name));
  out.put<std::int64_t>(std::get<2>(name));
}

void write_calls(proto::Writer& out, const core::CallSet& calls) {
  const bool has_first = calls.first_absent() > 0;
  out.count(calls.later_spans().size() + (has_first ? 1 : 0));
  if (has_first) out.put<core::CallSet::Span>({0, calls.first_absent()});
  for (const core::CallSet::Span& span : calls.later_spans()) out.put<core::CallSet::Span>(span);
}

void write_marks(proto::Writer& out, const core::Marks& marks) {
  std::size_t senders = 0;
  for (const auto& [name, sets] : marks.calls) senders += sets.entries().size();
  out.count(senders);
  for (const auto& [name, sets] : marks.calls) {
    const auto& [attempt, guest, phase] = name;
    proto::Writer texts;
    texts.text(guest);
    texts.text(phase);
    for (const auto& [rank, calls] : sets.entries()) {
      out.put<core::AttemptNumber>(attempt);
      out.put<Rank>(rank);
      out.raw(texts.view());
      write_calls(out, calls);
    }
  }
  out.count(marks.steps.size());
  for (const auto& [name, steps] : marks.steps) {
    write_name(out, name);
    steps.write(out);
  }
  out.count(marks.rounds.size());
  for (const auto& [name, round] : marks.rounds) {
    out.put<core::AttemptNumber>(name.first);
    out.put<proto::GroupId>(name.second);
    out.put<std::uint64_t>(round);
  }
  out.count(marks.saved.size());
  for (const auto& [name, text] : marks.saved) {
    write_name(out, name);
    out.blob(text);
  }
}

std::string read_name(proto::Reader& in) { return std::string(in.text(limits::name_bytes)); }

core::Marks read_marks(proto::Reader& in, bool is_of_format_2) {
  core::Marks marks;
  for (std::size_t left = in.count(20); left > 0; --left) {
    const core::SenderName sender{in.get<core::AttemptNumber>(), in.get<Rank>(), read_name(in)};
    core::CallSets& sets = marks.calls[{sender.attempt, sender.guest, read_name(in)}];
    core::CallSet calls;
    for (std::size_t spans = in.count(sizeof(core::CallSet::Span)); spans > 0; --spans) {
      const auto span = in.get<core::CallSet::Span>();
      if (span.end <= span.begin) throw Malformed("a span of calls is empty");
      calls.add(span);
    }
    sets.set(sender.rank, std::move(calls));
  }
  for (std::size_t left = in.count(12); left > 0; --left) {
    const core::InPhase name{in.get<core::AttemptNumber>(), read_name(in),
                             is_of_format_2 ? 0 : in.get<std::int64_t>()};
    marks.steps[name] = core::StepSet::read(in);
  }
  for (std::size_t left = in.count(20); left > 0; --left) {
    const std::pair name{in.get<core::AttemptNumber>(), in.get<proto::GroupId>()};
    marks.rounds[name] = in.get<std::uint64_t>();
  }
  for (std::size_t left = is_of_format_2 ? 0 : in.count(24); left > 0; --left) {
    const core::InPhase name{in.get<core::AttemptNumber>(), read_name(in), in.get<std::int64_t>()};
    marks.saved[name] = in.blob();
  }
  return marks;
}

/// They do not name single calls. Those that a worker sends again become late rows, which lose.
core::Marks read_marks_of_format_1(proto::Reader& in, std::uint32_t attempts) {
  core::Marks marks;
  for (; attempts > 0; --attempts) {
    const auto attempt = in.get<core::AttemptNumber>();
    in.get<std::uint32_t>();
    in.raw(12 * in.count(12));
    for (std::size_t phases = in.count(12); phases > 0; --phases) {
      const std::string phase = read_name(in);
      if (const auto last = in.get<std::int64_t>(); last >= 0)
        marks.steps[{attempt, phase, 0}] = core::StepSet({{0, last}});
    }
  }
  return marks;
}

std::string encode(const Journal::Entry& entry) {
  proto::Writer head;
  head.put<std::uint32_t>(lead);
  write_marks(head, entry.marks);
  head.put<std::uint64_t>(entry.offset);
  head.put<std::uint64_t>(entry.rows.size());
  std::string encoded;
  encoded.reserve(head.size() + entry.rows.size() + trailer.size());
  encoded.append(head.view()).append(entry.rows).append(trailer);
  return encoded;
}

Journal::Entry decode(proto::Reader& in) {
  const auto first = in.get<std::uint32_t>();
  Journal::Entry entry{
      first >= lead ? read_marks(in, first == lead_of_format_2) : read_marks_of_format_1(in, first),
      in.get<std::uint64_t>(), std::string(in.blob())};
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
      content.marks.update(entry.marks);
      content.appends.emplace_back(entry.offset, std::move(entry.rows));
    }
  } catch (const Malformed&) {
    return content;
  }
  return content;
}

bool Journal::is_spent() const {
  return !file_ || appended_ > std::max(4 * limits::mib, 4 * marks_bytes_) || file_->is_displaced();
}

void Journal::append(const Entry& entry, bool synced) {
  std::string encoded = encode(entry);
  appended_ += encoded.size();
  auto file = std::move(file_);
  file->append(encoded);
  if (synced) file->sync();
  file_ = std::move(file);
}

void Journal::replace_with(const Entry& entry) {
  file_.reset();
  const std::string encoded = encode(entry);
  disk_.replace(path_, encoded);
  marks_bytes_ = encoded.size() - entry.rows.size();
  file_ = disk_.open(path_);
  appended_ = 0;
}

}  // namespace gatherd::record
