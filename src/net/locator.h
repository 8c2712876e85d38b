#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "core/clock.h"
#include "net/chief_starter.h"
#include "net/dealer.h"
#include "net/placement.h"

namespace gatherd::net {

/// Finds a worker's chief, by its address or through the run directory, where rank 0 starts one if
/// there is none and restarts it if it dies.
class Locator {
 public:
  struct Search {
    std::optional<Endpoint> endpoint{};
    /// What the worker is waiting for, if it has to.
    std::string awaited{};
  };

  Locator(const ConnectOptions& options, const Placement& placement,
          const std::string& installed_program, const std::string& meeting_point);

  /// May wait for the file system or a name server. Throws `Error` for a set-up that cannot work.
  Search search(bool was_admitted);

  /// Empty if the chief is found by its address.
  [[nodiscard]] const std::string& dir() const { return dir_; }
  [[nodiscard]] bool started_chief() const { return started_chief_; }

 private:
  Search search_directory(bool was_admitted);

  std::optional<Address> address_;
  std::string token_;
  std::string dir_;
  std::optional<ChiefStarter> starter_;
  std::atomic<bool> started_chief_ = false;
  core::Time next_start_{};
};

}  // namespace gatherd::net
