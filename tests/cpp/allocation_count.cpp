// The linker sends our calls of `operator new` here (--wrap), which leaves the sanitizers' own in
// place behind it.
#include "tests/cpp/allocation_count.h"

#include "tests/cuda_double/control.h"

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

void* real_new(std::size_t size) asm("__real__Znwm");
void* real_array_new(std::size_t size) asm("__real__Znam");

void* counted_new(std::size_t size) {
  if (!gpu_is_called_by_this_thread()) ++allocations;
  return real_new(size);
}

void* counted_array_new(std::size_t size) {
  if (!gpu_is_called_by_this_thread()) ++allocations;
  return real_array_new(size);
}

std::size_t gatherd::test::allocations_of_this_thread() { return allocations; }
