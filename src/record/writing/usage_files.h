#pragma once

#include <string>

#include "record/run_file.h"

namespace gatherd::record {

/// Appends to `time.jsonl` and `system.jsonl`, and draws the latter in `tensorboard/system/`. What
/// the disk does not take is dropped, so that it costs no row of metrics.
class UsageFiles {
 public:
  UsageFiles(std::string dir, bool with_tensorboard)
      : dir_(std::move(dir)), with_tensorboard_(with_tensorboard) {}

  void add(const core::RecordUpdate& update, const RunFile& run);

 private:
  void draw(const std::vector<Dict>& rows, double run_began);

  std::string dir_;
  bool with_tensorboard_;
  std::string event_path_;
};

}  // namespace gatherd::record
