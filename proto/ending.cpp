#include "proto/ending.h"

#include <csignal>

namespace gatherd::proto {

ErrorFacts ErrorFacts::of_exit_status(int status) {
  // By the shell's convention, a program that handles a signal exits with 128 more.
  return of_signal(status - 128);
}

ErrorFacts ErrorFacts::of_signal(int signal) {
  const bool is_request = signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  return {.origin = is_request ? Origin::stop : Origin::unsaid};
}

}  // namespace gatherd::proto
