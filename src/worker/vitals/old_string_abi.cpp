// This file alone is compiled with _GLIBCXX_USE_CXX11_ABI=0, so no string may enter or leave it.
#include "worker/vitals/old_string_abi.h"

#include <string>

namespace gatherd::worker {

std::vector<char> call_with_old_string_abi(void* function, bool first, bool second) {
  const std::string text = reinterpret_cast<std::string (*)(bool, bool)>(function)(first, second);
  return {text.begin(), text.end()};
}

}  // namespace gatherd::worker
