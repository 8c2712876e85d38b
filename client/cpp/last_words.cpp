#include "client/cpp/last_words.h"

#include <poll.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <exception>
#include <mutex>

#include "os/per_process.h"

namespace gatherd::client {
namespace {

/// What a signal handler may touch.
struct Speaker {
  std::atomic<pid_t> pid = 0;
  std::atomic<int> signal = 0;
  std::atomic<bool> has_spoken = false;
  sem_t wanted{};
  std::array<struct sigaction, SIGTERM + 1> before{};
};

constinit Speaker speaker;
constinit std::atomic<const char*> uncaught_message = "";
constinit std::atomic<std::terminate_handler> terminate_before = nullptr;

/// It never returns, so the exception and its message live on.
[[noreturn]] void on_terminate() {
  try {
    if (const auto error = std::current_exception()) std::rethrow_exception(error);
  } catch (const std::exception& error) {
    uncaught_message = error.what();
  } catch (...) {
    uncaught_message = "";
  }
  if (const auto next = terminate_before.load()) next();
  std::abort();
}

bool asks_to_stop(int signal) { return signal == SIGTERM || signal == SIGHUP; }

void on_signal(int signal) {
  const int saved_errno = errno;
  struct sigaction present{};
  sigaction(signal, nullptr, &present);
  // A later handler may call the one that it replaced, and must not be ended by that.
  if (present.sa_handler != on_signal && asks_to_stop(signal)) return;
  if (speaker.pid == getpid()) {
    if (int first = 0; speaker.signal.compare_exchange_strong(first, signal))
      sem_post(&speaker.wanted);
    // This thread may hold a lock that the speaker needs.
    for (int ms = 0; ms < 3000 && !speaker.has_spoken; ms += 2) poll(nullptr, 0, 2);
  }
  sigaction(signal, &speaker.before[signal], nullptr);
  static_cast<void>(raise(signal));
  errno = saved_errno;
}

void take(int signal) {
  struct sigaction present{};
  sigaction(signal, nullptr, &present);
  if (present.sa_handler == on_signal || present.sa_handler == SIG_IGN) return;
  if (present.sa_handler != SIG_DFL && signal != SIGABRT) return;
  // The first process of a container is not ended by a request that it does not handle.
  if (asks_to_stop(signal) && getpid() == 1) return;
  speaker.before[signal] = present;
  struct sigaction ours{};
  ours.sa_handler = on_signal;
  ours.sa_flags = SA_ONSTACK | SA_RESTART;
  sigaction(signal, &ours, nullptr);
}

}  // namespace

void arrange_last_words(void (*speak)(int signal)) {
  if (os::variable("GATHERD_LAST_WORDS") == "0") return;
  std::call_once(os::per_process<std::once_flag>(), [speak] {
    const bool has_handlers = speaker.pid != 0;
    sem_init(&speaker.wanted, 0, 0);
    speaker.signal = 0;
    speaker.has_spoken = false;
    os::start_thread("gatherd-exit", [speak] {
      while (sem_wait(&speaker.wanted) != 0) {
      }
      speak(speaker.signal);
      speaker.has_spoken = true;
    }).detach();
    speaker.pid = getpid();
    // A forked child has its parent's, and taking SIGABRT twice could chain them in a ring.
    if (has_handlers) return;
    for (const int signal : {SIGABRT, SIGBUS, SIGHUP, SIGSEGV, SIGTERM}) take(signal);
    terminate_before = std::set_terminate(on_terminate);
  });
}

std::string_view uncaught_error() { return uncaught_message.load(); }

}  // namespace gatherd::client
