#pragma once

#include <optional>

#include "core/clock.h"
#include "core/relay_use.h"
#include "launch/chief_search.h"
#include "launch/chief_starter.h"
#include "launch/placement.h"
#include "os/file.h"

namespace gatherd::launch {

/// Finds or starts the relay that the ranks of a host share. It has a private directory among the
/// temporary files, whose name follows from where its chief is. A relay that has died is started
/// again there, and a frozen one is left for the next such directory.
class HostRelay {
 public:
  /// Reads the environment now. Throws `InvalidArgument` for a wrong `GATHERD_RELAYS`.
  HostRelay(const Placement& placement, const std::string& installed_program);

  /// Whether ranks on other hosts will use relays, unless the chief takes none.
  [[nodiscard]] bool is_expected() const;
  /// The last relay that this has found does not answer, or is of no use.
  void note(const Setback& setback);
  /// The way to the chief that `flag`, which is `--dir` or `--address`, and `target` lead to: by
  /// the relay, or else as `find_chief` gives it.
  Search search(const std::string& flag, const std::string& target,
                const std::function<Search()>& find_chief);
  /// Whether the last search has led to the relay.
  [[nodiscard]] bool is_in_use() const { return found_.has_value(); }

 private:
  [[nodiscard]] bool is_wanted(const Search& chief) const;
  [[nodiscard]] std::string home_for(const std::string& target) const;
  /// Empty if none runs.
  std::optional<Search> running(const std::string& target);
  void start(const std::string& flag, const std::string& target, const transport::Endpoint& chief);
  void give_up(const std::string& why);

  std::optional<core::RelayUse> use_;
  bool spans_hosts_;
  std::string title_;
  std::string temporary_dir_;
  std::string secret_;
  ChiefStarter starter_;
  ChiefSearch search_;
  /// It has found a reason to have a relay, and so looks for one before it looks for the chief.
  bool is_chosen_ = false;
  int generation_ = 0;
  std::optional<transport::Endpoint> found_;
  std::optional<transport::Endpoint> failed_;
  /// Since when the lock has been held with no address beside it.
  std::optional<core::Time> starting_since_;
  std::vector<core::Time> starts_;
};

/// That directory, for the relay itself, which removes it at its end.
class RelayHome {
 public:
  /// Throws `DirectoryInUse`.
  explicit RelayHome(std::string dir);
  RelayHome(const RelayHome&) = delete;
  RelayHome& operator=(const RelayHome&) = delete;
  ~RelayHome();

  void announce(const transport::Address& address) const;

 private:
  std::string dir_;
  os::Descriptor lock_;
};

}  // namespace gatherd::launch
