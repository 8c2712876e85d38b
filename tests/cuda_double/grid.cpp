#include "tests/cuda_double/grid.h"

#include <cstring>

#include "tensor/cuda/kernel_bodies.h"
#include "tensor/cuda/kernels.h"

namespace gatherd::tensor::gpu {
namespace {

/// Threads run backwards in odd blocks, so code that relies on their order gives wrong results.
class HostBlock {
 public:
  explicit HostBlock(unsigned index) : index_(index) { shared_.fill('\xA5'); }

  [[nodiscard]] unsigned index() const { return index_; }

  template <class Memory>
  Memory& shared() {
    return *reinterpret_cast<Memory*>(shared_.data());
  }

  template <class Function>
  void each_thread(Function function) const {
    for (unsigned i = 0; i < block_threads; ++i)
      function(index_ % 2 == 0 ? i : block_threads - 1 - i);
  }

 private:
  unsigned index_;
  alignas(SketchMemory) std::array<char, sizeof(SketchMemory)> shared_{};
};

}  // namespace

const void* entry_point(Kernel kernel) { return &all_kernels.at(static_cast<std::size_t>(kernel)); }

}  // namespace gatherd::tensor::gpu

void gatherd::test::run_on_simulated_grid(const void* entry, unsigned blocks,
                                          const tensor::gpu::Launch& launch) {
  using namespace tensor::gpu;
  with_kernel(*static_cast<const Kernel*>(entry),
              [&]<Kernel kernel>(std::integral_constant<Kernel, kernel>) {
                for (unsigned index = blocks; index-- > 0;) {
                  HostBlock block(index);
                  run_kernel<kernel>(block, launch);
                }
              });
}
