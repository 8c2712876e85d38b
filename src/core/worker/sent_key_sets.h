#pragma once

#include <array>

#include "proto/messages.h"
#include "proto/writer.h"

namespace gatherd::core {

/// The key sets that a worker has numbered last. A number is never used for another set, so a chief
/// that has missed a frame can only fail to know one, and never takes it for another.
class SentKeySets {
 public:
  struct Entry {
    std::uint64_t number = 0;
    proto::SharedKeySet keys;
    bool is_known_to_chief = false;
    /// The last contribution with these keys that the chief can be asked to repeat.
    std::optional<proto::Contribution> repeatable{};
  };

  /// Splits the payload of a `reduce` into its keys and `partials()`. Null if it is malformed.
  Entry* split(std::string_view pairs);
  Entry& entry_for(const proto::SharedKeySet& keys);
  [[nodiscard]] std::string_view partials() const { return partials_.view(); }

  void note_that_chief_forgot() {
    for (Entry& entry : entries_) entry = {entry.number, std::move(entry.keys)};
  }

 private:
  Entry& add(proto::SharedKeySet keys);
  bool split_as(const proto::KeySet& keys, std::string_view pairs);

  std::array<Entry, proto::KeySet::slots> entries_{};
  std::size_t last_used_ = 0;
  std::uint64_t numbered_ = 0;
  proto::Writer partials_;
};

/// Undoes `split`.
Bytes with_names(const proto::KeySet& keys, std::string_view partials);

}  // namespace gatherd::core
