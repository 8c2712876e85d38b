#include "base/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>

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
  constexpr std::size_t shortest_with_one = std::string_view("pwd=x").size();
  Spans found;
  if (text.size() < shortest_with_one) return found;
  find_named(text, is_one_argument, found);
  find_by_form(text, found);
  return found;
}

void note_parts(std::string_view text, const Spans& spans, Texts& noted) {
  for (const auto [begin, end] : spans) {
    const std::string_view value = text.substr(begin, end - begin);
    if (looks_generated(value) && !is_number_or_path(value)) noted.push_back(value);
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
    note_parts(value, evident_in(value, false), noted);
  }
  KnownValues::remember(noted, most_known);
  searched = addresses;
  return KnownValues::current();
}

std::string without(Spans spans, const KnownValues& known, std::string_view text) {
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
  if (value == nullptr) return {};
  if (const auto* text = value->get_if<std::string>()) return *text;
  const auto* bytes = value->get_if<Bytes>();
  return bytes != nullptr ? bytes->view() : std::string_view();
}

const List* items_in(const Value& value) {
  const auto* tuple = value.get_if<Tuple>();
  return tuple != nullptr ? &tuple->items : value.get_if<List>();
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

/// Finds all credentials of a config before it redacts any, since one may turn up elsewhere.
class ConfigRedactor {
 public:
  Dict redact(const Dict& config) {
    search(config, {});
    KnownValues::remember(noted_, most_known_from_configs);
    known_ = &known_values();
    return copy(config);
  }

 private:
  struct Found {
    const Value* value;
    Spans spans;
  };

  void search(const Dict& dict, Context context) {
    for (const auto& [key, item] : dict) {
      search(key, {});
      search(item, context_of_member(dict, key, context));
    }
  }

  void search(const Value& value, Context context) {
    if (const auto* dict = value.get_if<Dict>()) return search(*dict, context);
    if (const List* items = items_in(value)) {
      for (std::size_t i = 0; i < items->size(); ++i)
        search((*items)[i], context_of_item(*items, i, context));
    } else if (value.is<std::int64_t>() || value.is<double>()) {
      if (context.suspicion == Suspicion::certain && !context.is_inherited)
        found_.push_back({&value, {{0, 0}}});
    } else if (const auto text = text_in(&value);
               is_credential(text, context.suspicion, Tie::firm)) {
      found_.push_back({&value, {{0, text.size()}}});
      if (context.is_inherited ? looks_random(text) : is_worth_remembering(trimmed(text)))
        noted_.push_back(trimmed(text));
    } else if (Spans spans = evident_in(text, context.is_item); !spans.empty()) {
      note_parts(text, spans, noted_);
      found_.push_back({&value, std::move(spans)});
    }
  }

  /// In the order of `search`.
  Dict copy(const Dict& dict) {
    Dict members;
    members.reserve(dict.size());
    for (const auto& [key, item] : dict) {
      Value safe_key = copy(key);
      members.append(std::move(safe_key), copy(item));
    }
    return members;
  }

  Value copy(const Value& value) {
    if (const auto* dict = value.get_if<Dict>()) return copy(*dict);
    if (const List* items = items_in(value)) {
      List list;
      list.reserve(items->size());
      for (const Value& item : *items) list.push_back(copy(item));
      return value.is<List>() ? Value(std::move(list)) : Value(Tuple{std::move(list)});
    }
    const bool is_found = next_ < found_.size() && found_[next_].value == &value;
    if (!is_found && text_in(&value).size() < KnownValues::shortest) return value;
    std::string safe =
        without(is_found ? std::move(found_[next_++].spans) : Spans(), *known_, text_in(&value));
    return value.is<Bytes>() ? Value(Bytes(std::move(safe))) : Value(std::move(safe));
  }

  Texts noted_;
  std::vector<Found> found_;
  std::size_t next_ = 0;
  const KnownValues* known_ = nullptr;
};

}  // namespace
}  // namespace secrets

std::string redacted(std::string_view text, std::string_view key) {
  using namespace secrets;
  if (is_credential(text, suspicion_of(key), Tie::firm)) return std::string(redaction);
  return without(evident_in(text, false), known_values(), text);
}

Dict redacted_config(const Dict& config) { return secrets::ConfigRedactor().redact(config); }

Dict redacted_texts(const Dict& texts) {
  Dict safe;
  for (const auto& [key, value] : texts) {
    const auto* text = value.get_if<std::string>();
    safe.append(key, text != nullptr ? redacted(*text, secrets::text_in(&key)) : value);
  }
  return safe;
}

}  // namespace gatherd
