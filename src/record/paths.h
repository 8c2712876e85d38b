#pragma once

#include <string>

namespace gatherd::record {

/// How many files the chief's log keeps besides the one that it writes.
inline constexpr int older_log_files = 3;

inline std::string rows_path(const std::string& dir) { return dir + "/metrics.jsonl"; }
inline std::string run_file_path(const std::string& dir) { return dir + "/run.json"; }
inline std::string time_path(const std::string& dir) { return dir + "/time.jsonl"; }
inline std::string system_path(const std::string& dir) { return dir + "/system.jsonl"; }
inline std::string reserve_path(const std::string& dir) { return dir + "/chief.reserve"; }

inline std::string log_path(const std::string& dir, int age = 0) {
  return dir + (age == 0 ? "/chief.log" : "/chief." + std::to_string(age) + ".log");
}

}  // namespace gatherd::record
