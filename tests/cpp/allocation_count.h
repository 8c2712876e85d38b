#pragma once

#include <cstddef>

namespace gatherd::test {

/// How often this thread has called `operator new`.
std::size_t allocations_of_this_thread();

}  // namespace gatherd::test

void* counted_new(std::size_t size) asm("__wrap__Znwm");
void* counted_array_new(std::size_t size) asm("__wrap__Znam");
