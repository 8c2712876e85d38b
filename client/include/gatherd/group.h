#pragma once

#include <memory>
#include <string>

#include "gatherd/error.h"

namespace gatherd {

namespace client {
struct Members;
}
namespace detail {
struct Access;
}

/// A set of ranks and a name, with its own sequence of rounds. Made by `Worker::group`.
class Group {
 public:
  /// In rising order.
  [[nodiscard]] const Ranks& ranks() const;
  [[nodiscard]] const std::string& name() const;

 private:
  friend struct detail::Access;
  explicit Group(std::shared_ptr<const client::Members> members) : members_(std::move(members)) {}

  std::shared_ptr<const client::Members> members_;
};

}  // namespace gatherd
