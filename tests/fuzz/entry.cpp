#include <cstdint>

#include "tests/fuzz/targets.h"

#ifndef GATHERD_FUZZ_TARGET
#define GATHERD_FUZZ_TARGET wire
#endif

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  gatherd::fuzz::GATHERD_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}
