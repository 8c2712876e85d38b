// Finds a name, the sign after it, and the value after that. To stay linear, it judges a value by
// its first bytes, and reads it to its end only if it is a credential, which it then skips.
#include <algorithm>

#include "base/secrets/names.h"
#include "base/secrets/spans.h"

namespace gatherd::secrets {
namespace {

constexpr std::size_t judged_bytes = 40;

constexpr bool is_in_name(char c) { return is_in_identifier(c) || c == '-' || c == '.'; }
constexpr bool is_opening(char c) { return c == '(' || c == '[' || c == '{'; }
constexpr bool is_closing(char c) { return c == ')' || c == ']' || c == '}'; }

/// Tells source code from other text. In a stack or a traceback, the indented line below
/// "FILE:LINE in NAME" or "line LINE, in NAME" is code, in which only literals can be credentials.
class SourceLines {
 public:
  explicit SourceLines(std::string_view text) : text_(text) {}

  /// Never goes back.
  void advance_to(std::size_t offset) {
    for (offset = std::min(offset, text_.size()); at_ < offset; ++at_) {
      const char c = text_[at_];
      if (c == '\n' || (c == 'n' && open_quote_ == 0 && at_ > 0 && text_[at_ - 1] == '\\')) {
        is_code_ = names_a_frame_ && text_.substr(at_ + 1).starts_with("    ");
        names_a_frame_ = false;
        open_quote_ = 0;
      } else if (!is_code_) {
        names_a_frame_ = names_a_frame_ || (is_digit(c) && is_before_function(at_ + 1));
      } else if (open_quote_ != 0) {
        if (c == '\\') ++at_;
        if (c == open_quote_) open_quote_ = 0;
      } else if (is_quote(c)) {
        open_quote_ = c;
      } else if (c == '#') {
        is_code_ = false;
      }
    }
  }

  [[nodiscard]] bool is_code() const { return is_code_; }
  /// That of the literal in which the offset lies, or 0.
  [[nodiscard]] char open_quote() const { return open_quote_; }

 private:
  [[nodiscard]] bool is_before_function(std::size_t offset) const {
    return text_.substr(offset).starts_with(" in ") || text_.substr(offset).starts_with(", in ");
  }

  std::string_view text_;
  std::size_t at_ = 0;
  bool names_a_frame_ = false;
  bool is_code_ = false;
  char open_quote_ = 0;
};

class NamedValues {
 public:
  NamedValues(std::string_view text, bool is_one_argument, Spans& found)
      : text_(text), is_one_argument_(is_one_argument), found_(found), source_(text) {}

  void find_all() {
    for (std::size_t next = 0; next < text_.size();) {
      if (!is_in_name(text_[next])) {
        next += is_escaped_space(next) ? 2 : 1;
        continue;
      }
      const std::size_t end = skip_while(text_, next, is_in_name);
      next = std::max(end, end - next >= 3 ? after_name({next, end}) : 0);
    }
  }

 private:
  /// What a name and its sign say of the value that starts at `begin`.
  struct Claim {
    std::size_t begin = 0;
    Tie tie = Tie::firm;
    /// Such as ("HF_TOKEN", "..."), which may as well be two names in a list.
    bool is_pair = false;
    bool is_in_query = false;
    /// A value that is not quoted goes on over spaces.
    bool spans_words = false;
    Suspicion suspicion = Suspicion::cleared;
  };

  [[nodiscard]] char at(std::size_t offset) const {
    return offset < text_.size() ? text_[offset] : '\0';
  }
  [[nodiscard]] std::string_view slice(Span span) const {
    return text_.substr(span.begin, span.end - span.begin);
  }
  [[nodiscard]] bool is_escaped_space(std::size_t offset) const {
    return at(offset) == '\\' && (at(offset + 1) == 'n' || at(offset + 1) == 't');
  }
  [[nodiscard]] std::size_t after_blanks(std::size_t offset) const {
    return skip_while(text_, offset, [](char c) { return c == ' ' || c == '\t'; });
  }

  /// The quote at `offset`, with its backslashes if it is within another string. Empty if none.
  [[nodiscard]] std::string_view quote_at(std::size_t offset) const {
    constexpr std::size_t most_backslashes = 7;
    std::size_t end = offset;
    while (at(end) == '\\' && end < offset + most_backslashes) ++end;
    if (!is_quote(at(end))) return {};
    const bool is_triple = at(end + 1) == at(end) && at(end + 2) == at(end);
    return slice({offset, end + (is_triple ? 3 : 1)});
  }

  /// Returns where to go on if it has found a credential, and else 0.
  std::size_t after_name(Span name) {
    Claim claim = claim_after(name);
    if (claim.begin == 0) return 0;
    const std::string_view text = slice(name);
    claim.suspicion = suspicion_of(text);
    if (claim.is_in_query && (text == "sig" || text.ends_with("ignature")))
      claim.suspicion = Suspicion::certain;
    if (claim.suspicion == Suspicion::cleared) return 0;

    source_.advance_to(claim.begin);
    const bool is_code = source_.is_code() && source_.open_quote() == 0;
    // Programs about language are full of `token = "the"`.
    if (is_code && claim.suspicion == Suspicion::strong) claim.suspicion = Suspicion::likely;
    if (source_.open_quote() != 0 && at(claim.begin) == source_.open_quote()) return 0;

    const bool has_prefix =
        std::string_view("bfru").find(at(claim.begin)) != std::string_view::npos;
    for (const std::size_t start : {claim.begin, claim.begin + (has_prefix ? 1 : 0)}) {
      if (!quote_at(start).empty()) return cover_quoted(start, claim);
    }
    if (claim.is_pair) return 0;
    if (is_code && !is_digit(at(claim.begin))) return cover_literals(claim, false);
    if (is_opening(at(claim.begin)) && !quote_at(after_blanks(claim.begin + 1)).empty())
      return cover_literals(claim, true);
    const std::size_t callee_end = skip_while(text_, claim.begin, is_in_identifier);
    if (at(callee_end) == '(' && !quote_at(callee_end + 1).empty())
      return cover_literals(claim, true);
    return cover_bare(claim);
  }

  /// Its `begin` is 0 if no value follows.
  [[nodiscard]] Claim claim_after(Span name) const {
    const char before = name.begin > 0 ? at(name.begin - 1) : '\0';
    const bool is_flag = at(name.begin) == '-';
    const std::string_view quote = quote_at(name.end);
    std::size_t sign = name.end + quote.size();
    if (!quote.empty() && at(sign) == ']') ++sign;
    sign = after_blanks(sign);
    if (at(sign) == '=') {
      const bool compares = at(sign + 1) == '=';
      if (sign > name.end || compares)
        return {after_blanks(sign + (compares ? 2 : 1)), quote.empty() ? Tie::loose : Tie::firm};
      return {
          .begin = sign + 1,
          .is_in_query = before == '?' || before == '&',
          .spans_words = (is_one_argument_ && name.begin == 0) || (is_flag && is_quote(before))};
    }
    if (at(sign) == ':' && at(sign + 1) != ':' && at(sign + 1) != '/') {
      // The value of `password: str = "..."` comes after the type.
      const std::size_t begin = after_blanks(sign + 1);
      const std::size_t type_end = skip_while(text_, begin, is_in_identifier);
      if (text_.substr(type_end).starts_with(" = ")) return {type_end + 3};
      return {begin, quote.empty() ? Tie::loose : Tie::firm};
    }
    Claim claim;
    if (at(sign) == ',' && !quote.empty()) {
      claim = {.begin = after_blanks(sign + 1), .is_pair = !is_flag};
      if (quote_at(claim.begin).empty()) return {};
    } else if (is_flag && quote.empty() && sign > name.end) {
      claim = {sign, Tie::loose};
    }
    return at(claim.begin + quote_at(claim.begin).size()) == '-' ? Claim() : claim;
  }

  /// A header's value is such as "Bearer TOKEN".
  [[nodiscard]] std::size_t after_scheme(std::size_t begin) const {
    for (const std::string_view scheme : {"bearer ", "basic ", "token "}) {
      if (equals_in_any_case(text_.substr(begin, scheme.size()), scheme))
        return begin + scheme.size();
    }
    return begin;
  }

  [[nodiscard]] bool is_claimed(std::string_view value, const Claim& claim) const {
    // A field of an f-string.
    if (source_.is_code() && value.starts_with('{') && value.ends_with('}')) return false;
    if (claim.is_pair && (claim.suspicion != Suspicion::certain || !looks_generated(value)))
      return false;
    return is_credential(value, claim.suspicion, claim.tie);
  }

  /// The closing quote, or else the end of the line or `limit`.
  [[nodiscard]] std::size_t quoted_end(std::size_t offset, std::string_view quote,
                                       std::size_t limit) const {
    const bool may_break = quote.size() == 3 && is_quote(quote.front());
    for (limit = std::min(limit, text_.size()); offset < limit; ++offset) {
      const char c = text_[offset];
      if (c == quote.front() && text_.substr(offset).starts_with(quote)) return offset;
      if (c == '\n' && !may_break) return offset;
      if (c == '\\') ++offset;
    }
    return limit;
  }

  std::size_t cover_quoted(std::size_t start, Claim claim) {
    const std::string_view quote = quote_at(start);
    const std::size_t begin = after_scheme(start + quote.size());
    if (claim.suspicion == Suspicion::certain || begin > start + quote.size() || source_.is_code())
      claim.tie = Tie::firm;
    if (!is_claimed(slice({begin, quoted_end(begin, quote, begin + judged_bytes)}), claim))
      return 0;
    found_.push_back({begin, quoted_end(begin, quote, text_.size())});
    return found_.back().end;
  }

  /// The strings in such as `["a", "b"]`, or in code, `os.getenv("NAME") or "..."`.
  std::size_t cover_literals(Claim claim, bool ends_with_bracket) {
    if (claim.begin < literals_end_) return 0;
    const bool is_collection = is_opening(at(claim.begin));
    if (at(claim.begin) == '{' && claim.suspicion != Suspicion::certain) return 0;
    claim.tie = Tie::firm;
    std::size_t offset = claim.begin;
    for (int depth = 0; offset < text_.size() && at(offset) != '\n' && !is_escaped_space(offset);) {
      if (const std::string_view quote = quote_at(offset); !quote.empty()) {
        const Span span{offset + quote.size(), quoted_end(offset + quote.size(), quote, SIZE_MAX)};
        offset = span.end + (at(span.end) == '\n' ? 0 : quote.size());
        const std::string_view value = slice(span);
        const bool is_name = at(offset) == ':' || suspicion_of(value) > Suspicion::slight;
        if ((is_collection || ends_with_bracket || looks_generated(value)) &&
            (!is_name || (looks_generated(value) && at(offset) != ':')) &&
            is_claimed(value, claim) && (is_collection || !is_number_or_path(value))) {
          found_.push_back(span);
        }
        continue;
      }
      const char c = at(offset++);
      depth += (is_opening(c) ? 1 : 0) - (is_closing(c) ? 1 : 0);
      if (depth < 0 || (depth == 0 && (c == ',' || (ends_with_bracket && is_closing(c))))) break;
    }
    literals_end_ = offset;
    return 0;
  }

  /// Whether another setting starts here, as after the comma of "password=a,lr=1".
  [[nodiscard]] bool starts_setting(std::size_t offset) const {
    const std::size_t end = skip_while(text_, offset, is_in_name);
    return end > offset && at(end) == '=' && at(end + 1) > ' ' && at(end + 1) != '=';
  }

  [[nodiscard]] bool ends_bare(std::size_t offset, const Claim& claim) const {
    const char c = text_[offset];
    if (c == ' ' && claim.spans_words) return at(offset + 1) == '-' || starts_setting(offset + 1);
    if (is_space(c) || is_escaped_space(offset)) return true;
    if (claim.is_in_query && (c == '&' || c == '#')) return true;
    if (c == ',' || c == ';' || c == '&') return starts_setting(offset + 1);
    const std::size_t after_quote = offset + quote_at(offset).size();
    if (after_quote == offset) return false;
    const char next = at(after_quote);
    return c == source_.open_quote() || next == '\0' || next == ',' || is_space(next) ||
           is_closing(next);
  }

  [[nodiscard]] std::size_t bare_end(std::size_t begin, const Claim& claim,
                                     std::size_t limit) const {
    std::size_t end = begin;
    // What surrounds the value is no part of it, unlike the brackets of "<pad>" or "[CLS]".
    int depth = 0;
    std::size_t kept = begin;
    for (limit = std::min(limit, text_.size()); end < limit; ++end) {
      const char c = text_[end];
      if (is_in_identifier(c) || c == '/' || c == '=') {
        kept = end + 1;
        continue;
      }
      if (ends_bare(end, claim)) break;
      const bool closes = is_closing(c) || c == '>';
      if (closes ? depth > 0 : c != ',' && c != ';' && c != '.' && c != ':') kept = end + 1;
      depth = std::max(0, depth + (is_opening(c) || c == '<' ? 1 : 0) - (closes ? 1 : 0));
    }
    return kept;
  }

  std::size_t cover_bare(const Claim& claim) {
    const std::size_t begin = after_scheme(claim.begin);
    if (text_.substr(begin).starts_with(redaction)) return begin + redaction.size();
    // Such as "key=a=b", which spares a longer look. Only its end can have '=' if it is random.
    if (claim.suspicion == Suspicion::slight &&
        text_.substr(begin, 16).find('=') != std::string_view::npos)
      return 0;
    if (!is_claimed(slice({begin, bare_end(begin, claim, begin + judged_bytes)}), claim)) return 0;
    found_.push_back({begin, bare_end(begin, claim, text_.size())});
    return found_.back().end;
  }

  std::string_view text_;
  bool is_one_argument_;
  Spans& found_;
  SourceLines source_;
  /// `cover_literals` has read up to here.
  std::size_t literals_end_ = 0;
};

}  // namespace

void find_named(std::string_view text, bool is_one_argument, Spans& found) {
  NamedValues(text, is_one_argument, found).find_all();
}

}  // namespace gatherd::secrets
