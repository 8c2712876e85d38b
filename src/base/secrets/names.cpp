#include "base/secrets/names.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_set>

namespace gatherd::secrets {
namespace {

constexpr char lowered(char c) { return is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c; }

using WordSet = std::unordered_set<std::string_view>;

/// Never freed, since a rank still tells of its failure while the process exits.
const WordSet& word_set(std::string_view words) {
  auto* set = new WordSet;
  for (std::size_t end = 0; end != std::string_view::npos; words.remove_prefix(end + 1)) {
    end = words.find(' ');
    set->insert(words.substr(0, end));
  }
  return *set;
}

struct Vocabulary {
  /// Before "key", "token" or "pass", these make it a credential.
  const WordSet& of_access = word_set(
      "access account admin anthropic api app auth aws azure bearer client comet consumer csrf db "
      "decryption deploy encryption gatherd gh github gitlab hf hub huggingface jwt licence "
      "license master mlflow mysql neptune oauth openai pg postgres private proxy redis refresh "
      "sas secret security service signing slack smtp ssh subscription tracking vault wandb");
  /// Before "token", these make it a piece of text.
  const WordSet& of_language = word_set(
      "added assistant audio begin best blank boi bos boundary class cls context current decoder "
      "delimiter end eod eoi eol eom eos eot every extra first gold image img init initializer "
      "input instance label last mask masked max middle min new newline next no num of oov output "
      "pad padding per placeholder pooling pred predicted prefix prev prompt sampled sentinel sep "
      "separator sos special start stop sub suffix target to top unk unknown video vision word");
  /// Before "key", these make it one to look things up by.
  const WordSet& of_lookup = word_set(
      "cache data dataset group hash idempotency object partition primary public run sort");
  /// At a name's end, these say something about a credential, and are not one.
  const WordSet& about_one = word_set(
      "backend column dim dir directory enabled env error expiry field file filename format header "
      "helper label len length method mode name path policy prefix prompt provider required size "
      "source type url var variable version");
  /// At a name's end, these add nothing. The first two are "b64" and "base64".
  const WordSet& filler = word_set("b base dev json prod read str string test value write");
  const WordSet& no_value = word_set("false none null true");
  /// What follows "password:" in a message that does not give it.
  const WordSet& of_messages = word_set(
      "a an and are argument at be bytes can cannot check could does either empty expected extra "
      "failed field for from has in incorrect input int invalid is it may missing must no not of "
      "optional or pass permission please provide required see set should str string the this to "
      "too unable unknown use value was when with you");
};

const Vocabulary& vocabulary() {
  static const Vocabulary words;
  return words;
}

bool has_in_any_case(const WordSet& set, std::string_view word) {
  std::array<char, 16> lower{};
  if (word.size() > lower.size()) return false;
  std::ranges::transform(word, lower.begin(), lowered);
  return set.contains({lower.data(), word.size()});
}

/// The words of such as "HF_TOKEN_2", "--api-key" or "db.APIKey", in lower case and without
/// trailing numbers. Only a name's end counts, which bounds the work for each.
class Words {
 public:
  explicit Words(std::string_view name) {
    name.remove_prefix(name.size() - std::min(name.size(), letters_.size()));
    std::size_t start = 0;
    for (std::size_t i = 0; i < name.size(); ++i) {
      const char c = name[i];
      letters_[i] = lowered(c);
      const bool starts_word =
          is_upper(c) && i > 0 &&
          (!is_upper(name[i - 1]) || (i + 1 < name.size() && is_lower(name[i + 1])));
      if (is_alphanumeric(c) && !starts_word) continue;
      add(start, i);
      start = starts_word ? i : i + 1;
    }
    add(start, name.size());
  }

  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] std::string_view operator[](std::size_t index) const {
    return {letters_.data() + starts_[index], sizes_[index]};
  }

 private:
  static constexpr std::size_t longest_name = 64;

  void add(std::size_t start, std::size_t end) {
    while (end > start && is_digit(letters_[end - 1])) --end;
    if (end == start) return;
    starts_[count_] = static_cast<std::uint8_t>(start);
    sizes_[count_++] = static_cast<std::uint8_t>(end - start);
  }

  std::array<char, longest_name> letters_{};
  std::array<std::uint8_t, longest_name> starts_{};
  std::array<std::uint8_t, longest_name> sizes_{};
  std::size_t count_ = 0;
};

/// If the name ended at this word.
Suspicion suspicion_at(std::string_view word, std::string_view before) {
  const Vocabulary& known = vocabulary();
  const bool is_plural = word.ends_with('s') && !word.ends_with("ss");
  word.remove_suffix(is_plural ? 1 : 0);
  // "apikey" is "api_key".
  const auto ends_in = [&](std::string_view ending) {
    if (word.size() > ending.size() && word.ends_with(ending))
      before = word.substr(0, word.size() - ending.size());
    return word.ends_with(ending);
  };
  for (const std::string_view ending : {"password", "passwd", "passphrase", "secret"}) {
    if (word.ends_with(ending)) return Suspicion::certain;
  }
  if (word == "credential" || word == "cred" || word == "authorization") return Suspicion::certain;
  if (ends_in("token")) {
    if (known.of_access.contains(before)) return is_plural ? Suspicion::likely : Suspicion::certain;
    if (is_plural || known.of_language.contains(before)) return Suspicion::cleared;
    return before.empty() ? Suspicion::strong : Suspicion::likely;
  }
  if (ends_in("key")) {
    if (known.of_access.contains(before)) return Suspicion::certain;
    return known.of_lookup.contains(before) ? Suspicion::cleared : Suspicion::slight;
  }
  if (ends_in("pass") || word == "pat" || word == "pw")
    return known.of_access.contains(before) ? Suspicion::certain : Suspicion::cleared;
  if (word == "pwd") return Suspicion::strong;
  if (word == "auth" || word == "cookie" || word == "jwt" || word == "webhook")
    return Suspicion::likely;
  return word == "signature" || word == "sig" ? Suspicion::slight : Suspicion::cleared;
}

bool is_word(std::string_view value, std::size_t longest) {
  return value.size() <= longest && is_letter(value.front()) &&
         (std::ranges::all_of(value.substr(1), is_lower) || std::ranges::all_of(value, is_upper));
}

/// Such as "None", OmegaConf's "???", or "${oc.env:HF_TOKEN}".
bool stands_for_a_value(std::string_view value) {
  if (value.starts_with("${") && value.ends_with('}'))
    return value.find(',') == std::string_view::npos;
  if (value.starts_with('$'))
    return std::ranges::all_of(value.substr(1), [](char c) { return is_upper(c) || c == '_'; });
  return value == redaction || value.find_first_not_of("?*.") == std::string_view::npos ||
         has_in_any_case(vocabulary().no_value, value);
}

bool is_special_token(std::string_view value) {
  return (value.starts_with('<') && value.ends_with('>')) ||
         (value.starts_with('[') && value.ends_with(']')) ||
         std::ranges::none_of(value, is_alphanumeric);
}

bool is_mixed(std::string_view text) {
  const bool has_lower = std::ranges::any_of(text, is_lower);
  return (has_lower && std::ranges::any_of(text.substr(1), is_upper)) ||
         (std::ranges::any_of(text, is_digit) && std::ranges::any_of(text, is_letter));
}

}  // namespace

bool equals_in_any_case(std::string_view text, std::string_view lower_case) {
  return std::ranges::equal(text, lower_case, {}, lowered);
}

Suspicion suspicion_of(std::string_view name) {
  if (name.size() < 3) return Suspicion::cleared;
  const Words words(name);
  std::size_t count = words.size();
  if (count == 0) return Suspicion::cleared;
  const auto at = [&](std::size_t i) { return suspicion_at(words[i], i > 0 ? words[i - 1] : ""); };
  const std::string_view last = words[--count];
  const Suspicion own = at(count);
  if (count == 0 || own > Suspicion::slight) return own;
  if (last == "url" && words[count - 1] == "webhook") return Suspicion::likely;
  if (vocabulary().about_one.contains(last)) return Suspicion::cleared;
  // "api_key_openai" and "SECRET_KEY_BASE", but not "token_budget" or "secret_bits".
  for (std::size_t i = 0; i < count; ++i) {
    if (at(i) == Suspicion::certain && words[i] != "secret") return Suspicion::likely;
  }
  if (vocabulary().filler.contains(last)) return std::min(at(count - 1), Suspicion::likely);
  const bool is_of_access = words[count - 1] == "secret" || words[count - 1] == "token";
  if (!is_of_access) return own;
  return vocabulary().of_access.contains(last) ? Suspicion::likely : Suspicion::slight;
}

bool is_credential(std::string_view value, Suspicion suspicion, Tie tie) {
  constexpr std::size_t short_word = 7;
  constexpr std::size_t long_word = 15;
  if (suspicion == Suspicion::cleared || stands_for_a_value(value)) return false;
  if (suspicion == Suspicion::slight) return looks_random(value);
  if (suspicion == Suspicion::certain)
    return tie == Tie::firm || !has_in_any_case(vocabulary().of_messages, value);
  if (is_special_token(value) || is_number_or_path(value)) return false;
  if (value.find(' ') != std::string_view::npos && !is_mixed(value)) return false;
  if (tie == Tie::loose) return value.size() > short_word && !is_word(value, long_word);
  return suspicion == Suspicion::strong || !is_word(value, short_word);
}

bool is_number_or_path(std::string_view value) {
  if (value.starts_with('/')) {
    // One in 64 of AWS's secret keys starts with a slash.
    constexpr std::size_t shortest_key = 40;
    const auto is_base64 = [](char c) { return is_alphanumeric(c) || c == '/' || c == '+'; };
    return value.size() < shortest_key || std::ranges::none_of(value, is_upper) ||
           !std::ranges::all_of(value.substr(0, value.find('=')), is_base64);
  }
  if (value.starts_with("~/") || value.starts_with("./") || value.starts_with("../")) return true;
  for (const std::string_view ending : {".json", ".pem", ".txt", ".yaml", ".yml"}) {
    if (value.ends_with(ending)) return value.find("://") == std::string_view::npos;
  }
  double number = 0;
  const char* end = value.data() + value.size();
  const auto [stop, error] = std::from_chars(value.data(), end, number);
  return error == std::errc() && stop == end;
}

bool looks_generated(std::string_view value) {
  return value.size() >= 8 && value.find(' ') == std::string_view::npos && is_mixed(value);
}

bool looks_random(std::string_view value) {
  constexpr std::size_t shortest = 20;
  constexpr std::size_t shortest_run = 16;
  if (value.size() < shortest) return false;
  bool has_run = false;
  for (std::size_t i = 0, start = 0; i <= value.size(); ++i) {
    if (i < value.size() && is_alphanumeric(value[i])) continue;
    if (const char c = i < value.size() ? value[i] : '_';
        c != '_' && c != '-' && c != '+' && c != '=' && c != '%') {
      return false;
    }
    has_run = has_run || (i - start >= shortest_run && is_mixed(value.substr(start, i - start)));
    start = i + 1;
  }
  return has_run;
}

}  // namespace gatherd::secrets
