#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/name_index.h"
#include "core/step_set.h"
#include "proto/log_batch.h"

namespace gatherd::core {

/// Gives each of a rank's calls its `proto::Pass`, so that the chief can tell the second time that
/// the rank logs a step from the first. It only counts: what the record's readers make of a pass
/// is decided in src/record/going_back.cpp. The rank must count, as it alone has seen all its
/// calls.
///
/// A *visit* is the calls for one step, until the rank commits it or logs a later one. A new pass
/// begins when a key's step does not rise from one visit to the next. Keys that are logged along
/// with it join that pass. If the next step lies beyond where they came from, they only made a
/// detour, and are in the pass before again. To come back from one stray step far ahead is no pass.
class Passes {
 public:
  void begin_call(std::string_view phase, std::int64_t step);
  void add_key(std::string_view name);
  proto::Pass end_call(bool commit);

  /// Between calls. What `read` makes of it goes on exactly as this would. It throws `Malformed`.
  void write(proto::Writer& out) const;
  static Passes read(proto::Reader& in);

 private:
  /// Counts visits and passes, to tell which came first.
  using Moment = std::uint64_t;

  struct Begun {
    proto::Pass pass{};
    Moment at = 0;
  };

  /// A pass, and the one to return to if it is only a detour.
  struct Course {
    Begun own{};
    Begun before{};
  };

  struct Key {
    [[nodiscard]] bool steps_back_at(std::int64_t step) const;

    StepSet steps{};
    std::int64_t last_step = -1;
    std::uint32_t stride = UINT32_MAX;
    Moment logged_at = 0;
    Course course{};
  };

  struct Visit {
    std::int64_t step = 0;
    Moment began = 0;
    Course course{};
  };

  /// The course of the latest call that was in a later pass than the first, for rare keys to join.
  struct Lead {
    Course course{};
    std::int64_t step = 0;
    std::int64_t stride = 0;
  };

  struct GoingOn {
    std::uint32_t serial = 0;
    std::uint32_t number = 0;
  };

  struct Phase {
    std::unique_ptr<NameIndex> names = std::make_unique<NameIndex>();
    std::vector<Key> keys;
    /// Those that are open, the highest step first.
    std::vector<Visit> visits;
    Lead lead;
    std::uint32_t serial = 0;
    /// For a step, the last pass that went on from it.
    std::map<std::int64_t, GoingOn> goings_on;
    /// What a step that is not in there counts as.
    std::uint32_t least_number = 0;
  };

  [[nodiscard]] Course course_of_call(std::int64_t step) const;
  std::uint32_t number_for(const proto::Pass& pass);
  /// Ends the open visits that a pass is about to go over again, from `step` to `last`.
  void close_visits(std::int64_t step, std::int64_t last, Moment pass_began);
  void forget_keys_of_one_step();

  std::map<std::string, Phase, std::less<>> phases_;
  Phase* phase_ = nullptr;
  /// Those of the present call that are new to its visit.
  std::vector<std::uint32_t> keys_;
  Moment now_ = 0;
  std::size_t key_count_ = 0;
  /// How many new keys must still come before it is worth making room again.
  std::size_t keys_until_cleaning_ = 0;
};

}  // namespace gatherd::core
