#include "record/reading/row_index.h"

#include <algorithm>
#include <cstring>

#include "gatherd/error.h"

namespace gatherd::record {

void RowIndex::add(const Entry& entry) {
  if (unsorted_.size() == entries_in_memory_) spill();
  unsorted_.push_back(entry);
}

void RowIndex::spill() {
  std::ranges::sort(unsorted_);
  if (!file_) file_ = os::temporary_file();
  const std::string_view bytes(reinterpret_cast<const char*>(unsorted_.data()),
                               unsorted_.size() * sizeof(Entry));
  if (os::write_fully(file_.get(), bytes) != bytes.size())
    os::throw_failure("write a temporary file in TMPDIR", "");
  const std::uint64_t start = runs_.empty() ? 0 : runs_.back().end;
  runs_.push_back({start, start + bytes.size(), {}});
  unsorted_.clear();
}

void RowIndex::read_ahead(Run& run) const {
  const std::size_t size = std::min<std::uint64_t>(run.end - run.offset, 256 * sizeof(Entry));
  if (!run.ahead.empty() || size == 0) return;
  const std::string bytes = os::read_at(file_, run.offset, size);
  if (bytes.size() != size) throw Error("a temporary file has shrunk");
  run.ahead.resize(size / sizeof(Entry));
  std::memcpy(run.ahead.data(), bytes.data(), size);
  std::ranges::reverse(run.ahead);
  run.offset += size;
}

std::optional<RowIndex::Entry> RowIndex::next() {
  const auto comes_later = [](const Run& a, const Run& b) {
    return a.ahead.back() > b.ahead.back();
  };
  if (!std::exchange(reading_, true) && !unsorted_.empty()) {
    std::ranges::sort(unsorted_, std::greater());
    runs_.push_back({0, 0, std::move(unsorted_)});
    for (Run& run : runs_) read_ahead(run);
    std::ranges::make_heap(runs_, comes_later);
  }
  if (runs_.empty()) return std::nullopt;
  std::ranges::pop_heap(runs_, comes_later);
  Run& run = runs_.back();
  const Entry entry = run.ahead.back();
  run.ahead.pop_back();
  read_ahead(run);
  if (run.ahead.empty()) {
    runs_.pop_back();
  } else {
    std::ranges::push_heap(runs_, comes_later);
  }
  return entry;
}

}  // namespace gatherd::record
