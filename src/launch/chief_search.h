#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/chief_file.h"
#include "transport/connection.h"

namespace gatherd::launch {

struct Search {
  std::optional<transport::Endpoint> endpoint{};
  /// What there is to wait for, such as "a chief at tcp://a:1 (Connection refused)".
  std::string awaited = "its chief";
  /// What a failed handshake would mean. Empty if it would only be worth another try.
  std::string handshake_advice{};
  /// The user should hear `awaited` at once.
  bool is_news = false;
  /// The endpoint may be a relay's, and there is another way if it fails.
  bool is_relay = false;
  /// The chief's setting, as far as that is known.
  core::RelayUse relays = core::RelayUse::automatic;
  /// Where other hosts reach the chief, if it was found in a directory and has such an address.
  std::string public_address{};
};

/// The relay that the last search has found is silent, or of no use.
struct Setback {
  /// What it has told of the address above it.
  std::string upstream{};
  bool declines = false;
  /// And of those above that one.
  std::vector<std::string> further{};
};

/// Finds the endpoint of a running chief. It may wait for the file system, a name server or the
/// network, and so remembers what has answered. Throws `Error` for a set-up that cannot work.
class ChiefSearch {
 public:
  /// Reads the environment now, as other threads may be changing it later.
  ChiefSearch();

  Search at_address(const transport::Address& address);
  Search in_directory(const std::string& dir);

 private:
  Search by_file(const ChiefFile& file, const std::string& where);
  Search among_hosts(const ChiefFile& file);

  std::string token_;
  std::string master_host_;
  std::optional<Search> answered_;
  /// The chief that gave that answer, if it was found in a directory.
  proto::Process answered_by_;
  std::size_t tries_ = 0;
  std::vector<std::string> failures_;
};

/// Throws `InvalidArgument` unless a worker could connect to it.
transport::Address chief_address(std::string_view text);

}  // namespace gatherd::launch
