#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "gatherd/error.h"
#include "os/file.h"

namespace gatherd::cli {

/// Copies one of a child's output streams to ours, with a prefix before each line.
class PrefixedStream {
 public:
  PrefixedStream(os::Descriptor source, int destination, std::string prefix);

  /// -1 once the stream has ended.
  [[nodiscard]] int descriptor() const { return source_.get(); }

  /// Copies the whole lines among what there is to read. False if there was nothing. Never waits.
  bool copy();
  /// Copies all that is left, and ends the stream.
  void finish();

 private:
  void write_lines(bool to_the_end);

  os::Descriptor source_;
  int destination_;
  std::string prefix_;
  std::string unwritten_;
};

struct ChildSpec {
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string prefix;
  /// What the child gets if this process dies.
  int orphan_signal;
};

struct CannotExecute : Error {
  using Error::Error;
};

/// Starts a process that leads a group of its own, and adds its two streams. Throws
/// `CannotExecute` if there is no such program.
pid_t start_child(ChildSpec spec, std::vector<PrefixedStream>& streams);

/// Every process whose parent this is, the orphans that it has inherited included.
std::vector<pid_t> living_children();

}  // namespace gatherd::cli
