#pragma once

#include <map>
#include <random>

#include "record/disk.h"

namespace gatherd::test {

/// The chief's process ends here.
struct Crash : std::exception {};

/// One directory. A write may be torn, a sync may fail, and a loss of power keeps of each file any
/// length from what was synced on, and of each name that was not synced the old file or the new.
class SimulatedDisk final : public record::Disk {
 public:
  struct Faults {
    /// For each write or sync.
    double failure = 0;
    /// Counts writes and syncs down. The one that reaches 0 is cut short, and throws `Crash`.
    std::uint64_t steps_until_crash = 0;
  };

  explicit SimulatedDisk(std::mt19937_64& random) : random_(random) {}

  std::unique_ptr<record::GrowingFile> open(const std::string& path) override;
  std::optional<std::string> read(const std::string& path) override;
  void replace(const std::string& path, std::string_view content) override;
  void remove(const std::string& path) override { visible_.erase(path); }

  void lose_power();
  [[nodiscard]] bool has_lost_power() const { return has_lost_power_; }

  Faults faults;
  /// For a planted bug: syncs of this file do nothing.
  std::string never_synced;

 private:
  struct File {
    std::string content;
    std::size_t synced = 0;
  };
  class OpenFile;

  /// Throws `Crash` or `Error` if this step goes wrong, after calling `in_part`.
  template <class InPart>
  void step(InPart in_part);

  std::mt19937_64& random_;
  std::map<std::string, std::shared_ptr<File>> visible_;
  std::map<std::string, std::shared_ptr<File>> durable_;
  bool has_lost_power_ = false;
};

}  // namespace gatherd::test
