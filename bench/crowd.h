#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <exception>
#include <functional>
#include <string>
#include <vector>

/// What the two programs that time rounds share: `PROGRAM PLACE RANKS PROCESSES ROUNDS [BYTES]`.
namespace gatherd::bench {

struct Crowd {
  std::vector<std::string> arguments;
  std::string place = arguments.at(1);
  int ranks = std::stoi(arguments.at(2));
  int processes = std::stoi(arguments.at(3));
  int rounds = std::stoi(arguments.at(4));

  /// Runs `host(ranks)` in a child for each share of the ranks. It returns an exit code.
  void fork_hosts(const std::function<int(const std::vector<int>&)>& host) const {
    for (int process = 0; process < processes; ++process) {
      if (fork() != 0) continue;
      std::vector<int> own;
      for (int rank = process; rank < ranks; rank += processes) own.push_back(rank);
      const int code = host(own);
      static_cast<void>(std::fflush(stdout));
      _exit(code);
    }
  }

  /// Prints the seconds per round. The first waits for the connections, and is not timed.
  void time_rounds(const std::function<void()>& round, bool print) const {
    round();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < rounds; ++i) round();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (print) std::printf("%.9f\n", elapsed.count() / rounds);
  }
};

inline int run(int argc, char** argv, void (*body)(const Crowd&)) try {
  body(Crowd{{argv, argv + argc}});
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status != 0 ? 1 : 0;
  return failures > 0 ? 1 : 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}

}  // namespace gatherd::bench
