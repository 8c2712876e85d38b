#pragma once

#include "daemon/view/terminal.h"
#include "gatherd/value.h"

namespace gatherd::cli {

/// A line for each of a status's `ranks`. Of more than 16, those that are alike share a line, and
/// the odd ones come first.
std::string rank_table(const List& ranks, const Terminal& terminal);

}  // namespace gatherd::cli
