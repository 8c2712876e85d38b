#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/name_index.h"
#include "core/step_set.h"
#include "proto/log_batch.h"

namespace gatherd::core {

/// Notices when a rank goes back, and numbers its passes over the steps, key by key.
///
/// A *visit* is the calls for one step, until the rank commits it or logs a later one. A key's
/// *pass* rises when it goes back, and it is *rewound* when it comes to a step that it had in an
/// earlier visit. Only the rank can tell, since it has seen all its calls, under every chief. Ranks
/// that go back together get the same numbers, however far one lags.
class Passes {
 public:
  void begin_call(std::string_view phase, std::int64_t step);
  proto::Pass note(std::string_view name);
  void end_call(bool commit);

  /// Between calls. What `read` makes of it goes on exactly as this would. It throws `Malformed`.
  void write(proto::Writer& out) const;
  static Passes read(proto::Reader& in);

 private:
  static constexpr std::size_t most_open_visits = 8;

  struct Key {
    StepSet steps{};
    std::int64_t last = -1;
    std::int64_t before_last = -1;
    std::uint64_t visit = 0;
    std::uint32_t pass = 0;
    /// Where it last went back from, and whether `pass` has risen for that.
    std::int64_t came_from = -1;
    bool counted = true;
    /// The steps that it is going over again.
    std::int64_t again_from = 0;
    std::int64_t again_until = -1;
    /// The latest in which it was rewound.
    std::uint64_t rollback = 0;
  };

  /// The rank's latest rewind. A rare key, which may not notice it, takes its pass from this.
  struct Rollback {
    std::uint64_t id = 0;
    std::int64_t from = 0;
    /// How far the keys that went back have come since.
    std::int64_t at = 0;
    std::int64_t until = -1;
    std::uint32_t pass = 0;
  };

  struct Visit {
    std::int64_t step;
    std::uint64_t id;
  };

  struct Phase {
    std::unique_ptr<NameIndex> names = std::make_unique<NameIndex>();
    std::vector<Key> keys;
    /// Those that are open, the highest step first.
    std::vector<Visit> visits;
    Rollback rollback;
  };

  static void write_key(proto::Writer& out, const Key& key);
  static Key read_key(proto::Reader& in);

  /// Null for a key too many.
  Key* key_named(std::string_view name);
  void forget_keys_of_one_step();
  /// Returns the last step that this rewinds, or -1.
  std::int64_t go_back(Key& key);
  void follow_rollback(Key& key);

  std::map<std::string, Phase, std::less<>> phases_;
  Phase* phase_ = nullptr;
  Visit visit_{};
  std::uint64_t ids_ = 0;
  std::size_t key_count_ = 0;
  std::size_t most_stretches_ = 0;
  /// How many new keys must still come before it is worth making room again.
  std::size_t keys_until_cleaning_ = 0;
};

}  // namespace gatherd::core
