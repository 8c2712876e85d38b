#pragma once

#include <array>
#include <cstdint>
#include <list>

namespace gatherd::core {

class PhaseSteps;

/// The written steps whose calls are still held, so that their rows can be amended.
class KeptSteps {
 public:
  struct Step {
    PhaseSteps* phase;
    std::int64_t step;
    std::size_t bytes;
    /// A rank was missing, or the job has guests.
    bool expects_more;
  };
  using Handle = std::list<Step>::iterator;

  explicit KeptSteps(std::uint64_t max_log_bytes)
      : shelves_{{{.limit = max_log_bytes / 32}, {.limit = max_log_bytes / 4}}} {}

  Handle add(const Step& step) {
    Shelf& shelf = shelves_[step.expects_more ? 1 : 0];
    shelf.bytes += step.bytes;
    return shelf.steps.insert(shelf.steps.end(), step);
  }

  void remove(Handle step) {
    Shelf& shelf = shelves_[step->expects_more ? 1 : 0];
    shelf.bytes -= step->bytes;
    shelf.steps.erase(step);
  }

  /// The step to forget next. Null if all may stay, which none may if memory `is_short`.
  [[nodiscard]] const Step* excess(bool is_short) const {
    for (const Shelf& shelf : shelves_) {
      if (shelf.bytes > (is_short ? 0 : shelf.limit)) return &shelf.steps.front();
    }
    return nullptr;
  }

 private:
  struct Shelf {
    std::uint64_t limit;
    std::uint64_t bytes = 0;
    std::list<Step> steps{};
  };

  std::array<Shelf, 2> shelves_;
};

}  // namespace gatherd::core
