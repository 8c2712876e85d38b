#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace gatherd::tensor::gpu {

/// Lends out things that cannot be freed without waiting for the device, and takes each back when
/// its last user lets go. That may be on any thread, and calls nothing of CUDA's. Thread-safe.
template <class Thing>
class Lender {
 public:
  /// Things of one `kind` stand in for each other. `make` is called if none is spare.
  template <class Make>
  std::shared_ptr<Thing> lend(std::uint64_t kind, Make make) {
    std::unique_ptr<Thing> thing = shelf_->take(kind);
    if (!thing) thing = std::make_unique<Thing>(make());
    return {thing.release(), [shelf = shelf_, kind](Thing* returned) {
              std::unique_ptr<Thing> owned(returned);
              const std::lock_guard lock(shelf->mutex);
              shelf->spare[kind].push_back(std::move(owned));
            }};
  }

  /// How many are out, give or take those that other threads are returning.
  [[nodiscard]] std::size_t lent() const {
    return static_cast<std::size_t>(shelf_.use_count() - 1);
  }

 private:
  struct Shelf {
    std::mutex mutex;
    std::map<std::uint64_t, std::vector<std::unique_ptr<Thing>>> spare;

    std::unique_ptr<Thing> take(std::uint64_t kind) {
      const std::lock_guard lock(mutex);
      auto& things = spare[kind];
      if (things.empty()) return nullptr;
      std::unique_ptr<Thing> thing = std::move(things.back());
      things.pop_back();
      return thing;
    }
  };

  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
};

}  // namespace gatherd::tensor::gpu
