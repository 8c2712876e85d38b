#pragma once

#include <map>
#include <span>

#include "core/name_index.h"
#include "os/file.h"
#include "record/timeline.h"
#include "record/writing/run_store.h"

namespace gatherd::record {

/// A name for a new file in `dir` that sorts after the others there, whatever the clock has done in
/// between. TensorBoard reads them in that order.
std::string next_event_file(const std::string& dir);

/// Turns rows into the points of a new file in `tensorboard/`, and of one in `tensorboard/lap-N/`
/// for each further lap. TensorBoard erases a tag's points from a repeated step on. That suits a
/// rewind. To amend a point or put one between others, the later ones are written again, so each
/// tag's recent points are kept. Not thread-safe.
class TensorBoard {
 public:
  TensorBoard(const std::string& dir, Complain complain)
      : dir_(dir + "/tensorboard"), complain_(std::move(complain)) {}

  /// `values` are those of `row`, from a timeline that has been settled since.
  void add(const Row& row, std::span<const RowValue> values);
  /// The timeline was settled, so the verdicts on points that were added may have changed.
  void reconsider();
  /// The points so far are in the files of earlier chiefs. Those from now on are written.
  void begin_writing();
  /// What the disk does not accept is kept, up to a limit, for the next try.
  void write(bool at_once);

 private:
  /// A lap and a step.
  using Position = std::pair<std::uint32_t, std::int64_t>;

  struct Point {
    Origin origin;
    double time = 0;
    double number = 0;
    /// A histogram or a text, in place of the number.
    std::unique_ptr<std::string> encoded{};
    /// The lap whose file shows it.
    std::optional<std::uint32_t> shown_in{};
  };

  struct Tag {
    /// In the order they came.
    std::vector<Point> points;
    /// The highest step of each leg that is shown, and no longer among `points`.
    std::vector<std::pair<std::shared_ptr<const Leg>, std::int64_t>> forgotten;
    /// Nothing is known of the laps before this.
    std::uint32_t first_known_lap = 0;
    /// Of the last point that is shown.
    Position end{0, -1};
    /// Whether ranks have gone back with it, or it is in several attempts.
    bool has_several_legs = false;
    bool is_outdated = false;
  };

  /// The tags of one phase and group.
  struct Tags {
    core::NameIndex keys;
    std::vector<Tag> tags;
  };

  struct File {
    std::string path;
    std::string unwritten;
    bool has_version = false;
  };

  /// Null for a tag too many.
  Tag* tag_named(Tags& tags, std::string_view key);
  void add(const std::string& prefix, Tags& tags, std::string_view key, Point point);
  static void forget_oldest(Tag& tag, std::size_t count);
  /// The step up to which the lap's points cannot be written again, or -1.
  static std::int64_t fixed_through(const Tag& tag, std::uint32_t lap);
  /// Returns how many points it wrote.
  std::size_t bring_up_to_date(const std::string& prefix, std::string_view key, Tag& tag);
  void bring_all_up_to_date();
  void append_event(std::uint32_t lap, double time, std::int64_t step, std::string_view values,
                    bool may_replace);
  void write(std::uint32_t lap, File& file);
  void report(const std::string& failure);

  std::string dir_;
  Complain complain_;
  bool is_writing_ = false;
  bool is_outdated_ = false;
  core::Time next_update_{};
  std::map<std::string, Tags> tags_;
  std::size_t tag_count_ = 0;
  /// By lap, the points of the row that is being added.
  std::map<std::uint32_t, std::string> appended_;
  std::map<std::uint32_t, File> files_;
  std::vector<std::uint32_t> laps_to_write_;
  std::size_t unwritten_bytes_ = 0;
  /// Of lap 0.
  os::Descriptor first_file_;
  bool has_complained_ = false;
};

}  // namespace gatherd::record
