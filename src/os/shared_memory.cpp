#include "os/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>

namespace gatherd::os {

Descriptor make_shared_memory() {
  Descriptor memory(memfd_create("gatherd", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || fchmod(memory.get(), S_IRUSR | S_IWUSR) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
    return {};
  return memory;
}

bool is_shared_memory(const Descriptor& memory, std::size_t size) {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct stat status{};
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(memory.get(), &status) == 0 &&
         std::cmp_greater_equal(status.st_size, size);
}

bool reserve(const Descriptor& memory, std::size_t offset, std::size_t size) {
  // Going beyond `ulimit -f` would end the process with SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || offset + size > limit.rlim_cur) return false;
  for (int tries = 0; tries < 8; ++tries) {
    if (fallocate(memory.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(size)) == 0)
      return true;
    if (errno != EINTR) break;
  }
  return false;
}

void give_back(const Descriptor& memory, std::size_t offset, std::size_t size) {
  fallocate(memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(size));
}

Mapping::Mapping(const Descriptor& memory, std::size_t offset, std::size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory.get(),
                     static_cast<off_t>(offset));
  if (start == MAP_FAILED) return;
  madvise(start, size, MADV_DONTFORK);
  bytes_ = {static_cast<char*>(start), size};
}

Mapping::~Mapping() {
  if (*this) munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::of_new(const Descriptor& memory, std::size_t offset, std::size_t size) {
  return reserve(memory, offset, size) ? Mapping(memory, offset, size) : Mapping();
}

}  // namespace gatherd::os
