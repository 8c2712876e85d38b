#pragma once

#include <map>

#include "core/name_index.h"
#include "os/file.h"
#include "record/current_values.h"
#include "record/writing/run_store.h"

namespace gatherd::record {

/// Turns rows into the points of one new file in `tensorboard/`. TensorBoard erases a tag's points
/// from a repeated step on. That suits a rewind. To amend a point or put one between others, the
/// later ones are written again, so each tag's recent points are kept. Not thread-safe.
class TensorBoard {
 public:
  /// `history` is what earlier chiefs left.
  TensorBoard(const std::string& dir, const core::RunHistory& history, Complain complain);

  void add(const Row& row);
  /// What the disk does not take is kept, up to a limit, for the next try.
  void write(bool for_the_last_time = false);

 private:
  struct Scalar {
    double value;
    double time;
  };

  struct Tag {
    Curve<Scalar> curve;
    bool has_points = false;
    /// The first step from which the file is out of date.
    std::optional<std::int64_t> outdated_from{};
  };

  /// The tags of one phase and group.
  struct Tags {
    core::NameIndex keys;
    std::vector<Tag> tags;
  };

  /// One value of the row being added.
  struct Offer {
    std::string_view tag;
    /// As the row names it.
    std::string_view key;
    /// Empty for `None`. A histogram or a text is not kept, and cannot be written again.
    std::optional<double> scalar{};
    bool is_scalar = false;
  };

  /// Null for a tag too many.
  Tag* tag_named(Tags& tags, std::string_view key, const Row& row);
  /// Whether the value goes at the end of its tag's points now.
  bool takes(Tags& tags, const Row& row, const RowOrigins& origins, const Offer& offer);
  void append_event(double time, std::int64_t step, bool may_replace);
  /// Returns how many points it wrote.
  std::size_t write_again(const std::string& prefix, std::string_view key, Tag& tag);
  void bring_up_to_date();
  void report(const std::string& failure);

  std::string dir_;
  Complain complain_;
  os::Descriptor file_;
  /// For the phases of attempts that an earlier file has points of, the last step there.
  std::map<std::pair<core::AttemptNumber, std::string>, std::int64_t> inherited_;
  std::int64_t rows_ = 0;
  bool may_replace_ = false;
  bool is_outdated_ = false;
  core::Time next_update_{};
  std::map<std::string, Tags> tags_;
  std::size_t tag_count_ = 0;
  std::string values_;
  std::string unwritten_;
  bool has_version_ = false;
  bool has_complained_ = false;
};

}  // namespace gatherd::record
