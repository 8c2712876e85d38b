#include <algorithm>
#include <array>

#include "base/secrets/names.h"
#include "base/secrets/spans.h"

namespace gatherd::secrets {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

/// People do not escape their passwords, so one may hold '@' or '/', as may the path. This is the
/// first '@' from `at` on that is followed by a whole host's name with a dot, or else the last.
std::size_t before_host(std::string_view url, std::size_t at) {
  for (std::size_t next = url.find('@', at + 1); next != nowhere; next = url.find('@', at + 1)) {
    const std::string_view between = url.substr(at + 1, next - at - 1);
    const std::size_t host_end = between.find_first_of("/?");
    if (host_end != nowhere && between.find('.') < host_end) break;
    at = next;
  }
  return at;
}

/// `start` is just after "://".
void find_in_url(std::string_view text, std::size_t start, Spans& found) {
  std::size_t end = start;
  while (end < text.size() && !is_space(text[end]) && text[end] != '"' &&
         (text[end] != ':' || !text.substr(end).starts_with("://"))) {
    ++end;
  }
  const std::string_view url = text.substr(start, end - start);
  const std::size_t first_at = url.find('@');
  if (first_at == nowhere || url.starts_with('[') || url.substr(first_at).starts_with("@sha256:"))
    return;
  const std::size_t at = before_host(url.substr(0, url.find(',', first_at)), first_at);
  const std::size_t colon = url.substr(0, at).find_first_of(":/?");
  const std::string_view user = url.substr(0, std::min(colon, at));
  if (colon != nowhere && url[colon] != ':') return;
  if (looks_random(user)) found.push_back({start, start + user.size()});
  if (colon == nowhere) return;
  const std::size_t after_digits = skip_while(url, colon + 1, is_digit);
  const bool is_port =
      after_digits > colon + 1 && std::string_view("/?,'").find(url[after_digits]) != nowhere;
  const std::string_view password = url.substr(colon + 1, at - colon - 1);
  const bool is_format_field = password.starts_with('{') && password.ends_with('}');
  if (!is_port && !is_format_field && is_credential(password, Suspicion::certain, Tie::firm))
    found.push_back({start + colon + 1, start + at});
}

void find_private_keys(std::string_view text, Spans& found) {
  constexpr std::string_view label = "PRIVATE KEY-----";
  for (std::size_t at = text.find(label); at != nowhere;) {
    const std::size_t begin = at + label.size();
    const std::size_t end = std::min(text.find("-----END", begin), text.size());
    if (end > begin) found.push_back({begin, end});
    const std::size_t closing = text.find(label, end);
    at = closing == nowhere ? nowhere : text.find(label, closing + label.size());
  }
}

struct TokenForm {
  std::string_view prefix;
  std::size_t shortest_rest;
  /// Beside letters and digits.
  std::string_view punctuation;
  bool keeps_prefix = false;
};

constexpr std::array<TokenForm, 17> token_forms = {{
    {"hf_", 30, ""},
    {"sk-", 20, "_-"},
    {"ghp_", 30, ""},
    {"gho_", 30, ""},
    {"ghs_", 30, ""},
    {"github_pat_", 30, "_"},
    {"glpat-", 20, "_-"},
    {"wandb_v1_", 30, "_"},
    {"xoxb-", 20, "-"},
    {"xoxp-", 20, "-"},
    {"AIza", 35, "_-"},
    {"AKIA", 16, ""},
    {"ASIA", 16, ""},
    {"eyJ", 40, "_-."},
    {"Bearer ", 12, "_-.~+/=", true},
    {"hooks.slack.com/services/", 20, "/", true},
    {"discord.com/api/webhooks/", 20, "_-/", true},
}};

constexpr std::array<bool, 256> starts_a_form = [] {
  std::array<bool, 256> starts{};
  for (const TokenForm& form : token_forms)
    starts[static_cast<unsigned char>(form.prefix.front())] = true;
  return starts;
}();

/// Returns where to go on, which is past all that it has read.
std::size_t find_token_at(std::string_view text, std::size_t start, Spans& found) {
  for (const TokenForm& form : token_forms) {
    if (text[start] != form.prefix.front() || !text.substr(start).starts_with(form.prefix))
      continue;
    const std::size_t begin = start + form.prefix.size();
    const std::size_t end = skip_while(text, begin, [&](char c) {
      return is_alphanumeric(c) || form.punctuation.find(c) != nowhere;
    });
    const std::string_view rest = text.substr(begin, end - begin);
    // A name such as "sk-learn-baseline-resnet50" has the prefix, and only short words.
    const bool is_token = rest.size() >= form.shortest_rest &&
                          (form.prefix != "sk-" || looks_random(rest)) &&
                          (form.prefix.starts_with('A') || looks_generated(rest));
    if (is_token) found.push_back({form.keeps_prefix ? begin : start, end});
    return end;
  }
  return start + 1;
}

}  // namespace

void find_by_form(std::string_view text, Spans& found) {
  for (std::size_t at = text.find("://"); at != nowhere; at = text.find("://", at + 3))
    find_in_url(text, at + 3, found);
  find_private_keys(text, found);
  for (std::size_t at = 0; at < text.size();) {
    const bool may_start = starts_a_form[static_cast<unsigned char>(text[at])] &&
                           (at == 0 || !is_alphanumeric(text[at - 1]));
    at = may_start ? find_token_at(text, at, found) : at + 1;
  }
}

}  // namespace gatherd::secrets
