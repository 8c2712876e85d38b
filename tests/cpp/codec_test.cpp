#include "proto/codec.h"

#include <fmt/format.h>

#include <map>
#include <random>
#include <sstream>

#include "base/json.h"
#include "base/text.h"
#include "os/file.h"
#include "proto/log_batch.h"
#include "proto/parts.h"
#include "proto/value_codec.h"
#include "tests/cpp/catch.h"

namespace gatherd::proto {
namespace {

Value every_type() {
  return Dict{{"list", List{none, true, -2, 0.5}},
              {Tuple{{1, "é"}}, Bytes(std::string("\0\xFF", 2))},
              {"array", Array::of(std::vector<float>{1, 2})}};
}

Bytes log_batch() {
  Writer values;
  const auto add = [&](const Partial& partial) {
    values.put<std::uint32_t>(1);
    write_partial(values, partial);
  };
  add({});
  add({.state = Cell{.weight = 1, .value = 2.5}});
  add({Reducer::sum, Domain::integer, 2, Cell{.weight = 1, .integer = -3}});
  add({.reducer = Reducer::stats, .state = Moments{2, 1, 1.5, 0.5, 1, 2}});
  add({.state = Grid{{1}, {Cell{.weight = 2, .value = 4}}}});
  add({.state = Spoiled{"bad"}});
  Writer calls;
  const std::size_t start = begin_logged_call(calls, {0, 7, 1.5, true});
  calls.raw(values.view());
  end_logged_call(calls, start);
  Writer names;
  write_log_names(names, {"train", "loss"});
  const Bytes frame = encode_log_frame({.group = log_group}, 3, names.view(), calls.view());
  return std::get<Contribution>(decode(frame)).payload;
}

Bytes rewinding_batch() {
  Writer batch;
  batch.put<std::uint64_t>(0);
  write_log_names(batch, {"train"});
  end_logged_call(
      batch,
      begin_logged_call(batch, {.step = 5, .pass = {4, 9, 5, 3, 2, 1, 1}, .dropped_through = 6}));
  return std::move(batch).finish();
}

/// The payload of a `reduce`, with the forms that `log_batch` lacks.
Bytes distributions() {
  Writer values;
  for (const Partial& partial : std::initializer_list<Partial>{
           {.reducer = Reducer::quantiles,
            .state = Sketch{{{0xBF80, 300}, {0xC000, 1}}, 2, 1, 2},
            .q = {0.5}},
           {.reducer = Reducer::same, .state = Checksum{4, 5, 0, 6}},
           {.reducer = Reducer::text, .state = Text{"é"}},
           {.reducer = Reducer::layer,
            .state = Moments{2, 1, 1.5, 0.5, 1, 2, Moments::has_nan},
            .omitted = 2},
           {.state = Cell{.weight = 1, .value = 2.5}, .then = Then::exp, .share = {7, 1, 2, 2, 1}},
           {.reducer = Reducer::norm,
            .state = Contents{{6, 25}, {7, -1e200}},
            .share = by_content,
            .reading = {3, 1}},
           {.reducer = Reducer::rate, .state = Cell{.weight = 0.5, .value = 8}, .end_time = 1.5}}) {
    values.text(name_of(partial.reducer));
    write_partial(values, partial);
  }
  return std::move(values).finish();
}

Bytes recoded_distributions(const Bytes& encoded) {
  Reader in(encoded.view());
  Writer again;
  for (int value = 0; value < 7; ++value) {
    again.text(in.text(100));
    write_partial(again, read_partial(in));
  }
  in.expect_end();
  return std::move(again).finish();
}

std::map<std::string, Message> messages() {
  const RoundId id{1, whole_job, 2};
  const GroupSpec pair{"pair", {0, 2}};
  const Bytes payload("abc");
  const Place place{"train",
                    "a.py",
                    3,
                    Place::Activity::loader,
                    true,
                    SideError{"OSError: full", Cause::disk, Milliseconds(5)},
                    SideError{"KeyError: 1", Cause::code, Milliseconds(6)}};
  return {
      {"hello", Hello{1, 4, "c0ffee", "job", "the arguments", {"node", 42, "", 0}, 1, {pair.id()}}},
      {"hello_guest", Hello{.incarnation = "c0ffee", .tells_passes = true, .guest = "eval"}},
      {"welcome",
       Welcome{1, "f00d", {"node", 7, "", 0}, "/run", Milliseconds(30000), Milliseconds(60000)}},
      {"refusal", Refusal{"no"}},
      {"reintroduce", Reintroduce{}},
      {"notice", Notice{"late"}},
      {"figures_request", FiguresRequest{true}},
      {"figures", Figures{{1.5}, {2, 3}}},
      {"repeat", Repeat{{1, 2, 9}, 4, 3, payload}},
      {"end_order", EndOrder{{{"", 7, "boot", 9}}}},
      {"goodbye", Goodbye{"oops"}},
      {"farewell", Farewell{true}},
      {"contribution", Contribution{{1, pair.id(), 2},
                                    pair,
                                    {CallKind::reduce, "t", 5, "val", {}, ""},
                                    Milliseconds(1000),
                                    1.5,
                                    "a.py:3",
                                    "",
                                    3,
                                    payload}},
      {"contribution_key_set",
       Contribution{.id = id,
                    .call = {CallKind::reduce},
                    .size = 3,
                    .payload = payload,
                    .key_set = 7,
                    .keys = std::make_shared<const KeySet>(std::string_view("\4\0\0\0loss", 8))}},
      {"contribution_runs", Contribution{.id = {1, pair.id(), 2},
                                         .group = {"pair", {}},
                                         .call = {CallKind::barrier},
                                         .runs = {{{0, 2, 2}}}}},
      {"unknown_keys", UnknownKeys{id}},
      {"relay_hello", RelayHello{"node", 42, "tcp://node:7", "secret", true}},
      {"relay_terms", RelayTerms{"f00d", Milliseconds(30000), 128, {"mem/*"}, {"*loss*"}}},
      {"bundle", Bundle{{encode(Reintroduce{})}, {{1, 0}, {2, 0}}}},
      {"folded", Folded{"f00d", true, payload}},
      {"death", Death{2, "c0ffee", payload}},
      {"death_part", Death{2, "c0ffee", payload, 4, 5}},
      {"ack", Ack{id, {}, 3, payload}},
      {"ack_failure", Ack{id, Failure{FailureKind::timeout, {3}, "slow"}}},
      {"fetch", Fetch{id, 524288}},
      {"chunk", Chunk{id, 0, payload}},
      {"ping", Ping{"barrier", Milliseconds(250), {1, 2}, "full", {{whole_job, 2}}}},
      {"pong", Pong{3, {{"train", 6}}}},
      {"status_query", StatusQuery{5, StatusQuery::Stacks::ask_anew}},
      {"excerpt_query", ExcerptQuery{5, true, false, 20, {7, 64}}},
      {"report", Report{5, encode_value(Dict{{"healthy", true}})}},
      {"stack_request", StackRequest{9}},
      {"stack", Stack{9, true, "a.py:3"}},
      {"goodbye_signal", Goodbye{"it got SIGABRT", "SIGABRT"}},
      {"goodbye_raised", Goodbye{"ValueError: bad",
                                 "",
                                 {ErrorFacts::Origin::own, Cause::code, {"ValueError", "KeyError"}},
                                 place,
                                 Milliseconds(250)}},
      {"stack_place", Stack{9, true, "a.py:3", place}},
      {"vitals_recorder",
       Vitals{.groups = JobGroups{{.id = "nccl 0", .timeout = Milliseconds(600'000)}},
              .recorder_trouble = RecorderTrouble::too_large}},
      {"vitals", Vitals{{1, 2, 3, true},
                        {4, 0.5, 6},
                        7,
                        Milliseconds(8),
                        true,
                        false,
                        JobGroups{{"gloo 1",
                                   "tp",
                                   {{0, 2, 2}},
                                   9,
                                   {{9, "all_reduce", "4 x Float", false, Milliseconds(2000)},
                                    {0, "recv", "", false, Milliseconds(1500), 1}}}}}},
      {"config", Config{{{"lr", 0.5}}}},
      {"latest", Latest{"train", encode_value(Dict{{"step", 6}})}},
  };
}

struct Sample {
  Bytes bytes;
  void (*decode)(const Bytes&);
};

std::map<std::string, Sample> samples() {
  std::map<std::string, Sample> all = {
      {"object", {encode_value(every_type()), [](const Bytes& b) { decode_value(b); }}},
      {"metrics_info",
       {encode_metrics_info({{{"acc", 0.5}}, 40}), [](const Bytes& b) { decode_metrics_info(b); }}},
      {"log_batch", {log_batch(), [](const Bytes& b) { decode_log_batch(b); }}},
      {"log_batch_flags", {rewinding_batch(), [](const Bytes& b) { decode_log_batch(b); }}},
      {"distributions", {distributions(), [](const Bytes& b) { recoded_distributions(b); }}},
      {"parts", {join_parts({Bytes("a"), Bytes(), Bytes("bc")}).slice(0, 99), [](const Bytes& b) {
                   split_parts(b);
                 }}}};
  for (const auto& [name, message] : messages()) {
    all[name] = {encode(message), [](const Bytes& b) { decode(b); }};
  }
  return all;
}

std::string hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

TEST_CASE("the encoder writes the golden bytes") {
  std::istringstream file(
      os::read_file(GATHERD_SOURCE_DIR "/proto/golden.txt", 1 << 20).value_or(""));
  std::map<std::string, std::string> golden;
  for (std::string name, digits; file >> name >> digits;) golden[name] = digits;
  CHECK(golden.size() == samples().size());
  for (const auto& [name, sample] : samples()) {
    INFO(name);
    CHECK(golden[name] == hex(sample.bytes.view()));
  }
}

TEST_CASE("decoding undoes encoding") {
  for (const auto& [name, message] : messages())
    CHECK(encode(decode(encode(message))) == encode(message));
  CHECK(decode_value(encode_value(every_type())) == every_type());
  CHECK(recoded_distributions(distributions()) == distributions());
  const LogBatch batch = decode_log_batch(log_batch());
  Writer again;
  batch.for_each_encoded(batch.calls.at(0), [&](std::string_view name, Reader& in) {
    const Partial partial = read_partial(in);
    CHECK(name == "loss");
    again.put<std::uint32_t>(1);
    write_partial(again, partial);
  });
  CHECK(again.view() == batch.calls.at(0).values);
}

TEST_CASE("every cut and every extension of a message is malformed") {
  for (const auto& entry : samples()) {
    const Sample& sample = entry.second;
    const std::string whole(sample.bytes.view());
    std::size_t accepted = 0;
    for (std::size_t size = 0; size <= whole.size() + 1; ++size) {
      const Bytes cut((whole + "x").substr(0, size));
      accepted += error_text<Malformed>([&] { sample.decode(cut); }).empty() ? 1 : 0;
    }
    INFO(entry.first);
    // The whole message, and for some also what comes before their optional end.
    const bool has_optional_end = entry.first.starts_with("log_batch") ||
                                  entry.first == "contribution_key_set" ||
                                  entry.first == "death_part" || entry.first == "stack_place" ||
                                  entry.first == "vitals_recorder";
    CHECK(accepted == (has_optional_end ? 2 : 1));
  }
}

TEST_CASE("a damaged message decodes or is malformed, and nothing else happens") {
  std::mt19937 random(1);
  std::size_t rejected = 0;
  for (const auto& entry : samples()) {
    for (int round = 0; round < 1500; ++round) {
      std::string bytes(entry.second.bytes.view());
      for (auto changes = 1 + (random() % 3); changes > 0; --changes) {
        bytes[random() % bytes.size()] = static_cast<char>(random() % 2 == 0 ? random() : 0xFF);
      }
      rejected += error_text<Malformed>([&] { entry.second.decode(Bytes(bytes)); }).empty() ? 0 : 1;
    }
  }
  CHECK(rejected > 10'000);
}

TEST_CASE("false lengths and deep nesting are refused before anything is allocated") {
  const auto refusal = [](const std::string& bytes) {
    return error_text<Malformed>([&] { decode_value(Bytes(bytes)); });
  };
  CHECK(contains(refusal("\x06\xFF\xFF\xFF\xFF"), "does not fit"));
  Writer array;
  array.raw(std::string("\x09\x00\x0C", 3));
  array.shape({std::int64_t{1} << 60});
  CHECK(contains(refusal(std::string(array.view())), "no array can have the shape"));
  std::string nested;
  for (int depth = 0; depth < 100'000; ++depth) nested.append("\x06\x01\0\0\0", 5);
  CHECK(contains(refusal(nested), "nested more than 64"));
  CHECK(contains(
      error_text([] { decode(Bytes(std::string("GD\x01\0", 4) + std::string(200'000, '['))); }),
      "nested more than 8"));
}

TEST_CASE("a rope is sliced across its pieces") {
  Rope rope;
  for (const char* piece : {"ab", "", "cde", "f"}) rope.append(Bytes(piece));
  const std::string whole = "abcdef";
  for (std::size_t offset = 0; offset <= whole.size(); ++offset) {
    for (std::size_t size = 0; size < 8; ++size)
      CHECK(rope.slice(offset, size).view() == whole.substr(offset, size));
  }
}

TEST_CASE("text is checked, and escaped for terminals and JSON") {
  for (const char* bad : {"\x80", "\xC0\x80", "\xE2\x82", "\xED\xA0\x80", "\xF4\x90\x80\x80"})
    CHECK_FALSE(is_utf8(bad));
  CHECK(printable("é\n\x1B\xC2\x9B\xFF") == "é\\n\\u001b\\u009b\\xff");
  CHECK(clip("aééé", 6) == "aé...");
  const Value awkward = List{"q\"\\\n\x7F😀", 1.0, 1e300, INT64_MIN, none};
  CHECK(parse_json(to_json(awkward)) == awkward);
}

}  // namespace
}  // namespace gatherd::proto
