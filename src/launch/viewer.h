#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/clock.h"
#include "gatherd/value.h"
#include "launch/chief_search.h"

namespace gatherd::launch {

/// The chief did not answer in time.
struct NoAnswer : Error {
  using Error::Error;
};

/// Puts queries to a running chief, and takes no rank.
class Viewer {
 public:
  static Viewer of_directory(std::string dir);
  static Viewer at_address(std::string_view address);

  // These return the report, or throw `NoAnswer`, or `Refused` for a wrong token or version.
  Value ask(proto::StatusQuery query, core::Duration timeout);
  Value ask(proto::ExcerptQuery query, core::Duration timeout);

 private:
  Value exchange(const proto::Message& query, core::Duration timeout);
  void search();
  std::optional<Value> receive();

  std::string dir_;
  std::optional<transport::Address> address_;
  ChiefSearch search_;
  Search found_;
  std::unique_ptr<transport::Connection> connection_;
  std::uint64_t last_id_ = 0;
  /// Then the token is right, and a failed handshake only means that the chief has gone.
  bool was_answered_ = false;
};

}  // namespace gatherd::launch
