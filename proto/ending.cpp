#include "proto/ending.h"

#include <csignal>

namespace gatherd::proto {

ErrorFacts ErrorFacts::of_exit_status(int status) {
  // By the shell's convention, a program that handles a signal exits with 128 more.
  return of_signal(status - 128);
}

ErrorFacts ErrorFacts::of_signal(int signal) {
  return {.origin = signal == SIGTERM || signal == SIGINT ? Origin::stop : Origin::unsaid};
}

}  // namespace gatherd::proto
