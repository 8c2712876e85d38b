#include "record/writing/record_writer.h"

#include "os/process.h"
#include "record/incidents.h"

namespace gatherd::record {

using namespace std::chrono_literals;

RecordWriter::RecordWriter(const std::string& dir, Options options)
    : dir_(dir),
      options_(std::move(options)),
      store_(dir, options_.curves.complain),
      inherited_(store_.history()),
      curves_(dir, store_.run_file(), options_.curves) {
  thread_ = os::start_thread("gatherd-record", [this] { run(); });
}

void RecordWriter::submit(core::RecordUpdate update) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(update));
  }
  submitted_.notify_one();
}

core::Shortfall RecordWriter::shortfall() {
  const std::lock_guard lock(mutex_);
  return shortfall_;
}

void RecordWriter::every_second(std::function<void()> chore) {
  const std::lock_guard lock(chore_mutex_);
  chore_ = std::move(chore);
}

void RecordWriter::close() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  submitted_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void RecordWriter::add(const core::RecordUpdate& update) {
  store_.add(update);
  try {
    for (const auto& incident : update.incidents) save_incident(dir_, incident);
  } catch (const Error& error) {
    options_.curves.complain(error.what());
  }
  curves_.add(update, store_.run_file());
  usage_.add(update, store_.run_file());
  for (const core::SharedRow& row : update.rows) {
    if (options_.on_row) options_.on_row(*row);
  }
}

void RecordWriter::run() {
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_try;
  Clock::time_point next_chore;
  for (bool last_turn = false; !last_turn;) {
    std::vector<core::RecordUpdate> updates;
    {
      std::unique_lock lock(mutex_);
      submitted_.wait_for(lock, std::min<core::Duration>(1s, store_.time_to_sync()), [&] {
        return closing_ || !queue_.empty() ||
               (curves_.is_catching_up() && Clock::now() >= next_try);
      });
      updates.swap(queue_);
      last_turn = closing_;
    }
    const core::Ticket ticket = updates.empty() ? handled() : updates.back().ticket;
    for (const core::RecordUpdate& update : std::exchange(updates, {})) {
      add(update);
      // Ranks may be about to leave, and are told what is lost.
      if (!update.attempts.empty()) next_try = {};
    }
    if (Clock::now() >= next_try) {
      // First, since after a crash a point that comes twice replaces itself, and a row never would.
      curves_.write();
      if (store_.write()) {
        written_ = ticket;
      } else {
        next_try = Clock::now() + 1s;
      }
    }
    {
      const std::lock_guard lock(mutex_);
      shortfall_ = store_.shortfall();
    }
    if (handled_.exchange(ticket) != ticket) doorbell_.ring();
    if (Clock::now() >= next_chore) {
      const std::lock_guard lock(chore_mutex_);
      if (chore_) chore_();
      next_chore = Clock::now() + 1s;
    }
    store_.sync_if_due();
  }
  store_.close();
  curves_.write(true);
}

}  // namespace gatherd::record
