#pragma once

#include <string>

#include "os/file.h"

namespace gatherd::os {

/// A directory that stays the same one when it is moved, and another takes its name.
class PinnedDirectory {
 public:
  /// Throws `Error`.
  explicit PinnedDirectory(std::string path);

  /// Leads to it for as long as this lives, but only in this process.
  [[nodiscard]] const std::string& pin() const { return pin_; }
  /// Its name now, for people and other processes.
  [[nodiscard]] std::string name() const;

  /// A path with any pin at its start put into words.
  static std::string shown(std::string_view path);

 private:
  std::string first_name_;
  Descriptor directory_;
  std::string pin_;
};

/// Makes NFS look again, as it would say for up to a minute that a file is missing once it was.
void refresh_directory(const std::string& dir);

}  // namespace gatherd::os
