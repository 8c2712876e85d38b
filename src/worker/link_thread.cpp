#include "worker/link_thread.h"

#include <fmt/format.h>

namespace gatherd::worker {

LinkThread::LinkThread(SharedLink& shared, launch::Locator& locator,
                       std::function<void(const std::string&)> warn)
    : shared_(shared),
      locator_(locator),
      warn_(std::move(warn)),
      thread_(os::start_thread("gatherd", [this] { run(); })) {}

void LinkThread::hurry() {
  in_a_hurry_ = true;
  tick_now();
}

void LinkThread::stop() {
  stopping_ = true;
  doorbell_.ring();
  if (thread_.joinable()) thread_.join();
}

void LinkThread::run() {
  Link& link = shared_.link();
  core::Time next_tick = os::now();
  for (SharedLink::Lock lock = shared_.lock(); !stopping_;) {
    try {
      if (os::now() >= next_tick) {
        shared_.pump();
        link.tick();
        if (!set_up_error_ && link.take_search_due()) search_for_chief(lock);
        next_tick = os::now() + link.rest(in_a_hurry_);
      }
      shared_.pump();
    } catch (const std::exception& error) {
      if (!lock.owns_lock()) lock.lock();
      link.machine().outbox().warnings.push_back(fmt::format("internal error: {}", error.what()));
      next_tick = os::now() + core::tick;
    }
    const auto warnings = std::exchange(link.machine().outbox().warnings, {});
    shared_.rest(lock, [&](std::optional<int> descriptor) {
      for (const std::string& warning : warnings) warn_(warning);
      if (doorbell_.wait_with(descriptor.value_or(-1),
                              descriptor ? next_tick - os::now() : core::Duration::zero()))
        next_tick = os::now();
    });
  }
}

void LinkThread::search_for_chief(SharedLink::Lock& lock) {
  const bool was_admitted = shared_.machine().welcome().has_value();
  const auto setback = shared_.link().take_setback();
  try {
    lock.unlock();
    const launch::Search search = locator_.search(was_admitted, setback);
    lock.lock();
    shared_.link().found(search);
  } catch (const Error& error) {
    if (!lock.owns_lock()) lock.lock();
    if (!was_admitted) {
      set_up_error_ = std::current_exception();
    } else if (std::exchange(last_search_error_, error.what()) != error.what()) {
      shared_.machine().outbox().warnings.emplace_back(error.what());
    }
  }
}

}  // namespace gatherd::worker
