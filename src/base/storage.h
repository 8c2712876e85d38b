#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "gatherd/bytes.h"

namespace gatherd {

/// Uninitialised memory, aligned for any element type, that is filled once and then shared.
class Storage {
 public:
  explicit Storage(std::size_t size);

  [[nodiscard]] char* data() { return memory_.get(); }
  [[nodiscard]] Bytes freeze() && {
    const std::string_view view(memory_.get(), size_);
    return {std::move(memory_), view};
  }

 private:
  std::shared_ptr<char> memory_;
  std::size_t size_;
};

Bytes copy_of(std::string_view source);

}  // namespace gatherd
