#include "proto/failure.h"

namespace gatherd::proto {

void Failure::raise() const {
  switch (kind) {
    case FailureKind::mismatch:
      throw Mismatch(message, ranks);
    case FailureKind::invalid_data:
      throw InvalidData(message, ranks);
    case FailureKind::timeout:
      throw Timeout(message, ranks);
    case FailureKind::too_large:
      throw TooLarge(message, ranks);
    case FailureKind::rank_lost:
      throw RankLost(message, ranks);
    case FailureKind::chief_lost:
      throw ChiefLost(message, ranks);
    case FailureKind::refused:
      break;
  }
  throw Refused(message, ranks);
}

}  // namespace gatherd::proto
