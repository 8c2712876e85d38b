#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace gatherd::secrets {

/// Where a credential lies in a text.
struct Span {
  std::size_t begin;
  std::size_t end;
};

using Spans = std::vector<Span>;

// Each of these appends what it finds.

/// Values that follow a credential's name: in a command line, a repr, JSON, a header, a URL's
/// query, or a line of source code. In one argument of a command, a space does not end a value.
void find_named(std::string_view text, bool is_one_argument, Spans& found);

/// What shows itself by its form: a URL's password, a private key, a well-known service's token.
void find_by_form(std::string_view text, Spans& found);

/// The first offset from `from` on at which `holds` is false, or the text's end.
template <class Predicate>
std::size_t skip_while(std::string_view text, std::size_t from, Predicate holds) {
  while (from < text.size() && holds(text[from])) ++from;
  return from;
}

constexpr bool is_quote(char c) { return c == '"' || c == '\''; }
constexpr bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

}  // namespace gatherd::secrets
