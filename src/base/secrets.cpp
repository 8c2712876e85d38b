#include "base/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "base/overloaded.h"
#include "base/secrets/known.h"
#include "base/secrets/names.h"
#include "base/secrets/spans.h"
#include "base/text.h"

namespace gatherd {
namespace secrets {
namespace {

using Texts = std::vector<std::string_view>;

/// Configs stop short of the limit, so that there is always room for the environment's.
constexpr std::size_t most_known_from_configs = 256;
constexpr std::size_t most_known = 1024;

/// A password such as "postgres" would take ordinary settings with it, wherever they name that.
bool is_worth_remembering(std::string_view value) {
  constexpr std::size_t longer_than_words = 12;
  return (looks_generated(value) || value.size() >= longer_than_words) && !is_number_or_path(value);
}

/// What the text itself shows to be credentials.
Spans evident_in(std::string_view text, bool is_one_argument) {
  Spans found;
  find_named(text, is_one_argument, found);
  find_by_form(text, found);
  return found;
}

void note_evident(std::string_view text, bool is_one_argument, Texts& noted) {
  for (const auto [begin, end] : evident_in(text, is_one_argument)) {
    const std::string_view value = text.substr(begin, end - begin);
    if (looks_generated(value) && is_worth_remembering(value)) noted.push_back(value);
  }
}

/// With those of the environment, which is searched again whenever it has changed.
const KnownValues& known_values() {
  static constinit std::atomic<std::uintptr_t> searched = 0;
  // Setting a variable gives it another address.
  std::uintptr_t addresses = 1;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    addresses = (addresses * 1'000'003) + std::bit_cast<std::uintptr_t>(*entry);
  if (searched == addresses) return KnownValues::current();
  Texts noted;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name = variable.substr(0, variable.find('='));
    const std::string_view value =
        trimmed(variable.substr(std::min(name.size() + 1, variable.size())));
    if (!is_number_or_path(value) && is_credential(value, suspicion_of(name), Tie::firm))
      noted.push_back(value);
    note_evident(value, false, noted);
  }
  KnownValues::remember(noted, most_known);
  searched = addresses;
  return KnownValues::current();
}

std::string without_credentials(std::string_view text, Suspicion suspicion, bool is_one_argument,
                                const KnownValues& known) {
  if (is_credential(text, suspicion, Tie::firm)) return std::string(redaction);
  Spans spans = evident_in(text, is_one_argument);
  known.find_in(text, spans);
  std::ranges::sort(spans, {}, &Span::begin);
  // A value that was recognized by its start may end within a character.
  const auto continues_character = [](char c) { return (c & 0xC0) == 0x80; };
  std::string out;
  std::size_t done = 0;
  for (const Span& span : spans) {
    if (span.begin > done || &span == spans.data())
      out.append(text.substr(done, span.begin - done)).append(redaction);
    done = std::max(done, skip_while(text, std::max(done, span.end), continues_character));
  }
  return out.append(text.substr(done));
}

/// What the keys and items around a value say of it.
struct Context {
  Suspicion suspicion = Suspicion::cleared;
  /// It is only a member of such as `credentials`, and may be a region or a user's name.
  bool is_inherited = false;
  bool is_item = false;
};

std::string_view text_in(const Value* value) {
  const auto* text = value != nullptr ? value->get_if<std::string>() : nullptr;
  return text != nullptr ? std::string_view(*text) : std::string_view();
}

bool is_one_name(std::string_view text) {
  return std::ranges::all_of(text,
                             [](char c) { return is_in_identifier(c) || c == '-' || c == '.'; });
}

/// An item may follow its name, as in ["--api-key", "..."] and ["HF_TOKEN", "..."].
Context context_of_item(const List& items, std::size_t index, Context list) {
  list.is_item = true;
  const std::string_view before = index > 0 ? text_in(&items[index - 1]) : "";
  const std::string_view item = text_in(&items[index]);
  const bool follows_flag = before.starts_with('-') && !item.starts_with('-');
  const bool may_be_pair =
      items.size() == 2 && (looks_generated(item) || item.starts_with("Basic "));
  if ((follows_flag || may_be_pair) && is_one_name(before)) {
    const Suspicion named = suspicion_of(before);
    if (named > list.suspicion && (follows_flag || named == Suspicion::certain))
      return {named, false, true};
  }
  return list;
}

/// A member may be named by another, as in {"name": "HF_TOKEN", "value": "..."}.
Context context_of_member(const Dict& dict, const Value& key, Context section) {
  constexpr std::size_t most_members_of_a_pair = 4;
  Suspicion own = suspicion_of(text_in(&key));
  if (text_in(&key) == "value" && dict.size() <= most_members_of_a_pair)
    own =
        std::max(suspicion_of(text_in(dict.find("name"))), suspicion_of(text_in(dict.find("key"))));
  if (own != Suspicion::certain && section.suspicion == Suspicion::certain)
    return {Suspicion::certain, true};
  return {own};
}

/// Copies `value`, with what `replace` makes of each text and its context.
template <class Replace>
Value with_texts_replaced(const Value& value, Context context, const Replace& replace) {
  const auto sequence = [&](const List& items) {
    List list;
    list.reserve(items.size());
    for (std::size_t i = 0; i < items.size(); ++i)
      list.push_back(with_texts_replaced(items[i], context_of_item(items, i, context), replace));
    return list;
  };
  const auto number = [&](const auto&) {
    return context.suspicion == Suspicion::certain && !context.is_inherited ? Value(redaction)
                                                                            : value;
  };
  return value.visit(Overloaded{
      [&](const std::string& text) -> Value { return replace(text, context); },
      [&](const Bytes& bytes) -> Value { return Bytes(replace(bytes.view(), context)); },
      [&](const List& list) -> Value { return sequence(list); },
      [&](const Tuple& tuple) -> Value { return Tuple{sequence(tuple.items)}; },
      [&](const Dict& dict) -> Value {
        Dict members;
        members.reserve(dict.size());
        for (const auto& [key, item] : dict) {
          members.append(with_texts_replaced(key, {}, replace),
                         with_texts_replaced(item, context_of_member(dict, key, context), replace));
        }
        return members;
      },
      [&](std::int64_t integer) { return number(integer); },
      [&](double real) { return number(real); },
      [&](const auto& /*a bool, an array or nothing*/) { return value; },
  });
}

}  // namespace
}  // namespace secrets

std::string redacted(std::string_view text, std::string_view key) {
  return secrets::without_credentials(text, secrets::suspicion_of(key), false,
                                      secrets::known_values());
}

Dict redacted_config(const Dict& config) {
  using namespace secrets;
  const Value whole = config;
  Texts noted;
  with_texts_replaced(whole, {}, [&](std::string_view text, Context context) {
    if (!is_credential(text, context.suspicion, Tie::firm)) {
      note_evident(text, context.is_item, noted);
    } else if (context.is_inherited ? looks_random(text) : is_worth_remembering(trimmed(text))) {
      noted.push_back(trimmed(text));
    }
    return std::string();
  });
  KnownValues::remember(noted, most_known_from_configs);
  const KnownValues& known = known_values();
  const auto redact = [&](std::string_view text, Context context) {
    return without_credentials(text, context.suspicion, context.is_item, known);
  };
  return with_texts_replaced(whole, {}, redact).as<Dict>();
}

Dict redacted_texts(const Dict& texts) {
  Dict safe;
  for (const auto& [key, value] : texts) {
    const auto* text = value.get_if<std::string>();
    safe.append(key, text != nullptr ? redacted(*text, secrets::text_in(&key)) : value);
  }
  return safe;
}

}  // namespace gatherd
