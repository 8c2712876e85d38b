#pragma once

#include <map>

#include "core/name_index.h"
#include "os/file.h"
#include "record/writing/run_store.h"

namespace gatherd::record {

/// Turns rows into the points of one new file in `tensorboard/`. TensorBoard erases a tag's points
/// from a repeated step on, so a step goes back only where a new attempt means just that.
/// Not thread-safe.
class TensorBoard {
 public:
  /// `history` is what earlier chiefs left.
  TensorBoard(const std::string& dir, const core::RunHistory& history, Complain complain);

  void add(const Row& row);
  /// What the disk does not take is kept, up to a limit, for the next try.
  void write();

 private:
  /// The tags of one phase and group.
  struct Tags {
    core::NameIndex keys;
    /// For each key, or -1.
    std::vector<std::int64_t> last_steps;
  };

  /// Null for a tag too many.
  std::int64_t* last_step(Tags& tags, std::string_view key);
  void report(const std::string& failure);

  std::string dir_;
  Complain complain_;
  os::Descriptor file_;
  std::int64_t attempt_ = -1;
  /// Whether an earlier file may have points of this attempt.
  bool attempt_is_inherited_ = false;
  std::map<std::string, Tags> tags_;
  std::size_t tag_count_ = 0;
  std::string values_;
  std::string unwritten_;
  bool has_version_ = false;
  bool has_complained_ = false;
};

}  // namespace gatherd::record
