#pragma once

#include "chief/recorder.h"
#include "record/writing/run_store.h"
#include "tests/cpp/simulation/planted_bugs.h"

namespace gatherd::test {

inline constexpr const char* simulated_dir = "run";

/// A real run store, whose thread runs when the simulation says so.
class SimulatedRecord final : public chief::Recorder {
 public:
  /// The references must outlive this.
  SimulatedRecord(record::Disk& disk, const os::System& system, std::string& log, Bug bug)
      : log_(log),
        bug_(bug),
        store_(simulated_dir, [this](const std::string& text) { say({{}, text}); }, disk, system) {}

  [[nodiscard]] const core::RunHistory& history() const { return store_.history(); }

  void say(const core::Event& event) override { log_ += event.text + "\n"; }
  Progress progress() override { return progress_; }

  void write(core::RecordUpdate update) override {
    if (bug_ == Bug::server_takes_a_row_for_written_when_it_hands_it_over)
      progress_.written = update.ticket;
    if (bug_ == Bug::disk_confirms_a_lost_row && update.ticket == 9) update.rows.clear();
    queue_.push_back(std::move(update));
  }

  void work() {
    for (const core::RecordUpdate& update : std::exchange(queue_, {})) {
      store_.add(update);
      progress_.handled = update.ticket;
    }
    if (store_.write()) progress_.written = progress_.handled;
    store_.sync_if_due();
  }

 private:
  std::string& log_;
  Bug bug_;
  record::RunStore store_;
  std::vector<core::RecordUpdate> queue_;
  Progress progress_;
};

}  // namespace gatherd::test
