#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/chief/shared/budget.h"
#include "core/reduce/combiner.h"
#include "core/reduce/metric_table.h"
#include "proto/log_batch.h"

namespace gatherd::core {

struct HeldBatch {
  proto::LogBatch batch;
  Budget::Lease lease;
};

/// The calls of `log` for one step. They stay encoded until the row is written, because ranks are
/// folded in rank order and an encoded value is an eighth of the size.
class OpenStep {
 public:
  /// The calls that make one row: those of all ranks that came in time, or one rank's late ones.
  struct Part {
    bool late = false;
    Rank first_rank = 0;
    double time = 0;
    Combined combined;
  };

  void add(Rank rank, bool late, std::shared_ptr<const HeldBatch> batch,
           const proto::LoggedCall& call, Budget& memory);

  /// Leaves out parts that have no key.
  std::vector<Part> combine(const Ranks& members, const std::vector<std::string>& per_rank) &&;

 private:
  struct Folded {
    MetricTable table;
    Budget::Lease lease;
  };

  /// One call in `batch`, or several in `folded`.
  struct Entry {
    bool late = false;
    Rank rank = 0;
    double time = 0;
    std::shared_ptr<const HeldBatch> batch;
    const proto::LoggedCall* call = nullptr;
    std::unique_ptr<Folded> folded;

    template <class Visitor>
    void for_each_value(Visitor&& visitor) const;
  };

  void sort();
  void compact(Budget& memory);

  std::vector<Entry> entries_;
  std::size_t next_compaction_ = 64;
};

}  // namespace gatherd::core
