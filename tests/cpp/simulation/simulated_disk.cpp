#include "tests/cpp/simulation/simulated_disk.h"

#include "gatherd/error.h"

namespace gatherd::test {

template <class InPart>
void SimulatedDisk::step(InPart in_part) {
  const bool crashes = faults.steps_until_crash > 0 && --faults.steps_until_crash == 0;
  if (!crashes && static_cast<double>(random_() % 1000) >= 1000 * faults.failure) return;
  in_part();
  if (crashes) throw Crash();
  throw Error("the simulated disk fails");
}

class SimulatedDisk::OpenFile final : public record::GrowingFile {
 public:
  OpenFile(SimulatedDisk& disk, std::shared_ptr<File> file, bool ignores_sync)
      : disk_(disk), file_(std::move(file)), ignores_sync_(ignores_sync) {}

  [[nodiscard]] std::uint64_t size() const override { return file_->content.size(); }
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t size) const override {
    return file_->content.substr(offset, size);
  }

  [[nodiscard]] bool is_displaced() const override { return false; }

  void append(std::string& bytes) override {
    const auto write = [&](std::size_t size) {
      file_->content.append(bytes, 0, size);
      bytes.erase(0, size);
    };
    disk_.step([&] { write(disk_.random_() % (bytes.size() + 1)); });
    write(bytes.size());
  }

  void sync() override {
    disk_.step([] {});
    if (!ignores_sync_) file_->synced = file_->content.size();
  }

 private:
  SimulatedDisk& disk_;
  std::shared_ptr<File> file_;
  bool ignores_sync_;
};

std::unique_ptr<record::GrowingFile> SimulatedDisk::open(const std::string& path) {
  std::shared_ptr<File>& file = visible_[path];
  if (!file) file = std::make_shared<File>();
  return std::make_unique<OpenFile>(*this, file, path == never_synced);
}

std::optional<std::string> SimulatedDisk::read(const std::string& path) {
  const auto found = visible_.find(path);
  return found != visible_.end() ? std::optional(found->second->content) : std::nullopt;
}

void SimulatedDisk::replace(const std::string& path, std::string_view content) {
  step([] {});
  visible_[path] = std::make_shared<File>(File{std::string(content), content.size()});
  step([] {});
  durable_ = visible_;
}

void SimulatedDisk::lose_power() {
  has_lost_power_ = true;
  for (const auto& [path, file] : visible_) {
    if (random_() % 2 == 0) durable_[path] = file;
  }
  for (const auto& [path, file] : durable_) {
    const std::size_t unsynced = file->content.size() - file->synced;
    // The ends are likelier than any one place between them.
    const std::uint64_t luck = random_() % 3;
    file->synced += luck == 2 ? random_() % (unsynced + 1) : luck * unsynced;
    file->content.resize(file->synced);
  }
  visible_ = durable_;
}

}  // namespace gatherd::test
