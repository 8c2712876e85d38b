#pragma once

#include "gatherd/error.h"

namespace gatherd {

/// Bytes or text that break the rules of their format.
struct Malformed : InvalidData {
  using InvalidData::InvalidData;
};

}  // namespace gatherd
