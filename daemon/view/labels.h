#pragma once

#include <string>
#include <vector>

namespace gatherd::cli {

/// Shortens the words of the names that are wider than `width`, from the left and as far as needed,
/// as to "m.l.12.self_attn.q_proj". The last word stays, and names stay different, even if they
/// then do not fit.
std::vector<std::string> short_labels(std::vector<std::string> names, std::size_t width);

}  // namespace gatherd::cli
