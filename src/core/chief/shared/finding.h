#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "gatherd/error.h"
#include "proto/ending.h"

namespace gatherd::core {

using proto::Cause;

/// Something that is wrong with a job, and the ranks that caused it.
struct Finding {
  enum class Kind : std::uint8_t {
    died,
    raised,
    frozen,
    stuck,
    mismatch,
    stopped,
    slow,
    diverged,
    nonfinite,
    spike,
    memory,
    busy
  };
  static constexpr std::array<std::string_view, 12> kind_names = {
      "died", "raised",   "frozen",    "stuck", "mismatch", "stopped",
      "slow", "diverged", "nonfinite", "spike", "memory",   "busy"};
  static constexpr std::size_t most_hosts = 4096;

  Kind kind = Kind::died;
  Ranks ranks{};
  std::optional<std::int64_t> step{};
  /// One line, which is safe to print.
  std::string text{};
  /// If not, the cause is among `ranks`, and the evidence does not say which.
  bool is_certain = true;
  /// A fault makes the job unhealthy.
  bool is_fault = true;
  /// The metric that it is about, if any.
  std::string key{};
  Cause cause = Cause::unknown;
  /// Where `ranks` ran, in rising order.
  std::vector<std::string> hosts{};
  std::string advice{};

  [[nodiscard]] std::string_view kind_name() const {
    return kind_names[static_cast<std::size_t>(kind)];
  }
  /// Whether it is of a kind that ends or halts a job.
  [[nodiscard]] bool stops_the_job() const { return kind <= Kind::stopped; }
  [[nodiscard]] bool is_a_hang() const {
    return kind == Kind::frozen || kind == Kind::stuck || kind == Kind::mismatch;
  }
  /// Whether the two differ at most in their wording, or in whether the trouble lasts.
  [[nodiscard]] bool tells_the_same_as(const Finding& other) const;

  /// Such as "finding (stuck): rank 2 ...", with the advice.
  [[nodiscard]] std::string line() const;
  [[nodiscard]] Dict to_dict() const;
  /// Empty for a kind of a later release. Throws `Malformed`.
  static std::optional<Finding> read(const JsonFields& fields, std::int32_t world_size);
};

using Findings = std::vector<Finding>;

List to_list(const Findings& findings);

}  // namespace gatherd::core
