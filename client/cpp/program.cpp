#include "client/cpp/program.h"

#include <unistd.h>

#include <filesystem>

#include "base/json.h"
#include "base/secrets.h"
#include "base/text.h"
#include "os/file.h"
#include "os/process.h"
#include "proto/wire_limits.h"

namespace gatherd::client {
namespace {

using Path = std::filesystem::path;

/// JSON may need six bytes for one, and the whole must stay within `limits::program_bytes`.
constexpr std::size_t command_bytes = 8 * limits::kib;

List command_of(const JsonFields& known) {
  const std::vector<std::string> own = os::arguments_of(getpid());
  const List whole =
      known.list("command").empty() ? List(own.begin(), own.end()) : known.list("command");
  const Dict safe = redacted_config({{"command", whole}});
  List command;
  std::size_t bytes = 0;
  for (const Value& argument : safe.at("command").as<List>()) {
    const auto& text = argument.as<std::string>();
    command.emplace_back(clip(text, command_bytes + 3 - bytes));
    bytes += text.size() + 1;
    if (bytes > command_bytes) break;
  }
  return command;
}

/// The first line of a small file, after `prefix`. Empty if there is none such.
std::string line_after(std::string_view prefix, const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return {};
  const std::string text = os::read_file(path, 64 * limits::mib).value_or("");
  const std::string_view line = trimmed(std::string_view(text).substr(0, text.find('\n')));
  return std::string(line.starts_with(prefix) ? line.substr(prefix.size()) : "");
}

/// `git` is a `.git`: the repository, or a worktree's file that names it.
std::string checked_out_commit(Path git) {
  if (const std::string named = line_after("gitdir: ", git); !named.empty())
    git = git.parent_path() / named;
  const std::string branch = line_after("ref: ", git / "HEAD");
  if (branch.empty()) return line_after("", git / "HEAD");
  const Path common = git / line_after("", git / "commondir");
  if (std::string loose = line_after("", common / branch); !loose.empty()) return loose;
  const std::string packed = os::read_file(common / "packed-refs", 64 * limits::mib).value_or("");
  const std::size_t end = packed.find(" " + branch + "\n");
  if (end == std::string::npos) return {};
  const std::size_t start = packed.rfind('\n', end) + 1;
  return packed.substr(start, end - start);
}

/// It reads the files, since containers often lack git, and a child process would disturb the job.
std::string commit_around(const std::string& path) try {
  for (Path folder = os::absolute_path(path);; folder = folder.parent_path()) {
    if (std::filesystem::exists(folder / ".git")) {
      const std::string commit = checked_out_commit(folder / ".git");
      const bool is_hash = commit.find_first_not_of("0123456789abcdef") == std::string::npos;
      return is_hash && commit.size() <= 64 ? commit : "";
    }
    if (!folder.has_relative_path()) return {};
  }
} catch (const std::exception&) {
  return {};
}

}  // namespace

Dict described_program(const Dict& known) {
  const Value object = known;
  const JsonFields fields(object);
  Dict program{{"command", command_of(fields)}};
  const std::string script = fields.text("script");
  std::string commit = script.empty() ? "" : commit_around(os::real_path(script));
  if (commit.empty()) commit = commit_around(os::real_path("."));
  if (!commit.empty()) program.append("git_commit", commit);
  Dict versions{{"gatherd", GATHERD_VERSION}};
  for (const auto& [name, version] : fields.dict("versions")) versions.append(name, version);
  program.append("versions", std::move(versions));
  return program;
}

}  // namespace gatherd::client
