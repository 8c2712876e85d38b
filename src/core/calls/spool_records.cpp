#include "core/calls/spool_records.h"

#include <set>

namespace gatherd::core {
namespace {

enum class RecordKind : std::uint8_t { call, mark, state };

struct SpoolContent {
  std::optional<std::string_view> state;
  /// Those after the state.
  std::vector<std::string_view> marks;
  /// Encoded, with numbers from `first_call` on.
  std::vector<std::string_view> calls;
  std::uint64_t first_call = 0;
};

SpoolContent sort_records(std::string_view records) {
  SpoolContent content;
  for (proto::Reader in(records); !in.done();) {
    const auto kind = in.choice(RecordKind::state, "kind of record");
    if (kind == RecordKind::state) {
      content.state = in.blob();
      content.marks.clear();
    } else if (kind == RecordKind::mark) {
      content.marks.push_back(in.blob());
    } else {
      const auto number = in.get<std::uint64_t>();
      const std::string_view rest = in.rest();
      read_captured_call(in);
      const std::string_view call = rest.substr(0, rest.size() - in.rest().size());
      const std::uint64_t index = number - content.first_call;
      if (index < content.calls.size()) {
        content.calls[index] = call;
      } else if (index == content.calls.size()) {
        content.calls.push_back(call);
      } else if (number > content.first_call) {
        // What came before was only the repeats of calls that have been released.
        content.first_call = number;
        content.calls = {call};
      }
    }
  }
  return content;
}

BatchMark read_mark(std::string_view record) {
  proto::Reader in(record);
  BatchMark mark{in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.get<std::uint64_t>()};
  while (!in.done()) {
    const std::string_view phase = in.text(limits::name_bytes);
    mark.gaps.add(phase, {in.get<std::int64_t>(), in.get<std::int64_t>()});
  }
  return mark;
}

Bytes record_of(RecordKind kind, const proto::Writer& body) {
  proto::Writer record(body.size() + 9);
  record.put<RecordKind>(kind);
  record.blob(body.view());
  return std::move(record).finish();
}

class Replay {
 public:
  explicit Replay(SpoolContent content) : content_(std::move(content)) {
    proto::Reader in(content_.state.value_or(""));
    next_call_ = in.get<std::uint64_t>();
    next_round_ = in.get<std::uint64_t>();
    encoder_.read_state(in);
  }

  void run(std::uint64_t first_round, const std::function<void(std::uint64_t, Bytes)>& take) {
    const auto finish = [&](std::uint64_t round) {
      const auto [names, calls] = encoder_.finish();
      next_round_ = round + 1;
      if (round < first_round) return;
      proto::Writer payload(sizeof(round) + names.size() + calls.size());
      payload.put<std::uint64_t>(round);
      payload.raw(names);
      payload.raw(calls);
      take(round, std::move(payload).finish());
    };
    for (const std::string_view record : content_.marks) {
      const BatchMark mark = read_mark(record);
      if (mark.round < next_round_ || mark.first_call < next_call_)
        throw Malformed("batches are out of order");
      if (next_call_ != mark.first_call) encoder_.note_dropped_calls();
      while (next_call_ < mark.first_call && has_next_call()) encoder_.skip(next_call());
      next_call_ = mark.first_call;
      encoder_.begin(mark.gaps);
      for (std::uint64_t left = mark.count; left > 0; --left) add_next_call();
      finish(mark.round);
    }
    while (has_next_call()) {
      encoder_.begin({});
      for (std::size_t bytes = 0; has_next_call() && bytes < BatchEncoder::full_batch_bytes;)
        bytes += add_next_call();
      finish(next_round_);
    }
  }

 private:
  [[nodiscard]] bool has_next_call() const {
    return next_call_ - content_.first_call < content_.calls.size();
  }

  CapturedCall next_call() {
    if (!has_next_call()) throw Malformed("a batch lacks a call");
    proto::Reader in(content_.calls[next_call_++ - content_.first_call]);
    const CapturedCall call = read_captured_call(in);
    phases_.insert(call.phase);
    if (call.step < 0 || call.when < Time() || phases_.size() > limits::phases)
      throw Malformed("no worker logs such a call");
    return call;
  }

  std::size_t add_next_call() {
    encoder_.add(next_call());
    return content_.calls[next_call_ - 1 - content_.first_call].size();
  }

  SpoolContent content_;
  BatchEncoder encoder_;
  std::uint64_t next_call_ = 0;
  std::uint64_t next_round_ = 0;
  std::set<std::string_view> phases_;
};

}  // namespace

std::array<char, 9> call_record_head(std::uint64_t number) {
  std::array<char, 9> head{static_cast<char>(RecordKind::call)};
  std::memcpy(&head[1], &number, sizeof(number));
  return head;
}

Bytes mark_record(const BatchMark& mark) {
  proto::Writer body;
  for (const std::uint64_t number : {mark.round, mark.first_call, mark.count})
    body.put<std::uint64_t>(number);
  for (const auto& [phase, range] : mark.gaps) {
    body.text(phase);
    body.put<StepRanges::Range>(range);
  }
  return record_of(RecordKind::mark, body);
}

Bytes state_record(const BatchEncoder& encoder, std::uint64_t first_call,
                   std::uint64_t next_round) {
  proto::Writer body;
  body.put<std::uint64_t>(first_call);
  body.put<std::uint64_t>(next_round);
  encoder.write_state(body);
  return record_of(RecordKind::state, body);
}

bool replay_spool(std::string_view records, std::uint64_t first_round,
                  const std::function<void(std::uint64_t, Bytes)>& take) {
  SpoolContent content = sort_records(records);
  if (!content.state) return false;
  Replay(std::move(content)).run(first_round, take);
  return true;
}

}  // namespace gatherd::core
