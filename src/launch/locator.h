#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "core/clock.h"
#include "launch/chief_search.h"
#include "launch/chief_starter.h"
#include "launch/host_relay.h"
#include "launch/placement.h"
#include "launch/ways.h"
#include "os/directory.h"

namespace gatherd::launch {

/// Decides where a worker meets its chief: at a given address; else, with a token, on rank 0's
/// host; else in the run directory. Rank 0 starts a chief if there is none, and restarts it.
/// Under `gatherd exec`, so may the other ranks of its host. The way there may be by the relay of
/// this host.
class Locator {
 public:
  /// A `meeting_point` that is not empty replaces `MASTER_ADDR` and `GATHERD_PORT`.
  Locator(const ConnectOptions& options, const Placement& placement,
          const std::string& installed_program, const std::string& meeting_point);

  /// May wait for the file system or the network. Throws `Error` for a set-up that cannot work.
  Search search(bool was_admitted, const std::optional<Setback>& setback);

  /// Empty if only the chief knows.
  [[nodiscard]] const std::string& dir() const { return dir_; }
  [[nodiscard]] bool expects_relays() const { return expects_relays_; }
  [[nodiscard]] bool started_chief() const { return started_chief_; }

 private:
  void start_chief_if_due(const std::string& dir, bool was_admitted);
  Search search_first_time();
  Search search_in(const std::string& dir);
  void explain_stray_chief(Search& search);

  Placement placement_;
  ChiefSearch search_;
  HostRelay relay_;
  bool expects_relays_ = relay_.is_expected();
  std::optional<Ways> ways_;
  std::string dir_;
  /// Instead of `dir_`: links of which one leads to the run directory.
  std::vector<std::string> links_;
  std::string agents_link_;
  /// Where the chief was found, which may be moved later.
  std::optional<os::PinnedDirectory> found_in_;
  std::string launch_flag_;
  std::string stray_dir_;
  core::Time next_stray_search_;
  std::optional<ChiefStarter> starter_;
  std::atomic<bool> started_chief_ = false;
  core::Time next_start_{};
};

}  // namespace gatherd::launch
