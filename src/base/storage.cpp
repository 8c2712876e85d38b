#include "base/storage.h"

#include <sys/mman.h>

namespace gatherd {

Storage::Storage(std::size_t size)
    : memory_(static_cast<char*>(::operator new(size)),
              [](char* memory) { ::operator delete(memory); }),
      size_(size) {
  // Filling fresh memory in 4 KiB pages takes several times as long as the copy itself.
  constexpr std::size_t huge_page = std::size_t{2} << 20U;
  void* start = memory_.get();
  if (size >= 2 * huge_page && std::align(huge_page, huge_page, start, size) != nullptr) {
    madvise(start, size / huge_page * huge_page, MADV_HUGEPAGE);
  }
}

Bytes copy_of(std::string_view source) {
  Storage storage(source.size());
  source.copy(storage.data(), source.size());
  return std::move(storage).freeze();
}

}  // namespace gatherd
