#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cpp/collectives/request.h"

namespace gatherd::client {

/// One member's payload.
Bytes encode_columns(const Dict& columns, const std::optional<std::string>& unique_by);

/// Unless this member `gets_result`, the parts end after their summaries and the result is None.
RoundResult merge_columns(const std::vector<Bytes>& parts, const Ranks& ranks,
                          const std::optional<std::string>& unique_by, bool gets_result);

}  // namespace gatherd::client
