#include "proto/storage.h"

#include <algorithm>

namespace gatherd {

Storage::Storage(std::size_t size)
    : memory_(static_cast<char*>(::operator new(size)),
              [](char* memory) { ::operator delete(memory); }),
      size_(size) {}

Bytes copy_of(std::string_view source) {
  Storage storage(source.size());
  std::ranges::copy(source, storage.data());
  return std::move(storage).freeze();
}

}  // namespace gatherd
