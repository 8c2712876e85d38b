#pragma once

#include <cstdint>
#include <string_view>

/// Whether a value is a credential, judged by its name and its look.
namespace gatherd::secrets {

inline constexpr std::string_view redaction = "[redacted]";

/// What a name says of its value, from the least to the most suspect.
enum class Suspicion : std::uint8_t {
  /// `max_tokens`, `pad_token`, `password_file`
  cleared,
  /// `key`, `signature`: only a value that looks random is one.
  slight,
  /// `acme_token`, `auth`: unless it is a number, a path, plain words, or such as "<image>".
  likely,
  /// `token` alone: a short word is one too.
  strong,
  /// `password`, `hf_token`, `--api-key`
  certain,
};

/// How sure it is that a value belongs to the name before it. After "password:" in a sentence
/// there may as well be more of the sentence.
enum class Tie : std::uint8_t { loose, firm };

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_letter(char c) { return is_upper(c) || is_lower(c); }
constexpr bool is_alphanumeric(char c) { return is_letter(c) || is_digit(c); }
constexpr bool is_in_identifier(char c) { return is_alphanumeric(c) || c == '_'; }

/// `lower_case` must be that.
bool equals_in_any_case(std::string_view text, std::string_view lower_case);

Suspicion suspicion_of(std::string_view name);
bool is_credential(std::string_view value, Suspicion suspicion, Tie tie);

bool is_number_or_path(std::string_view value);
/// One word of 8 characters or more, with letters and digits or both cases mixed.
bool looks_generated(std::string_view value);
/// 20 characters or more, as a hash or a service's key has them.
bool looks_random(std::string_view value);

}  // namespace gatherd::secrets
