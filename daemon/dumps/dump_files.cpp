#include "daemon/dumps/dump_files.h"

#include <fmt/format.h>
#include <read_dumps_script.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/text.h"
#include "os/file.h"

namespace gatherd::cli {
namespace {

/// read_dumps.py at work.
class DumpReader {
 public:
  explicit DumpReader(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"python3", "-I", "-S", "-c", read_dumps_script});
    std::vector<char*> command;
    command.reserve(arguments.size() + 1);
    for (std::string& argument : arguments) command.push_back(argument.data());
    command.push_back(nullptr);
    os::Pipe pipe = os::Pipe::open();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pipe.write_end.get(), STDOUT_FILENO);
    errno = posix_spawnp(&pid_, command[0], &actions, nullptr, command.data(), environ);
    const std::string failure = errno == 0 ? "" : os::failure_text("read dumps without", "python3");
    posix_spawn_file_actions_destroy(&actions);
    if (!failure.empty()) throw Error(failure);
    output_ = std::move(pipe.read_end);
  }
  DumpReader(const DumpReader&) = delete;
  DumpReader& operator=(const DumpReader&) = delete;
  ~DumpReader() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  /// Empty at the end. A line that is over the limit is cut short, and so is no JSON.
  std::optional<std::string> line() {
    constexpr std::size_t longest = std::size_t{32} << 20;
    std::size_t end = unread_.find('\n');
    while (end == std::string::npos) {
      unread_.resize(std::min(unread_.size(), longest));
      const std::size_t searched = unread_.size();
      const ssize_t size = read(output_.get(), block_.data(), block_.size());
      if (size <= 0) return std::nullopt;
      end = unread_.append(block_.data(), static_cast<std::size_t>(size)).find('\n', searched);
    }
    std::string text = unread_.substr(0, std::min(end, longest));
    unread_.erase(0, end + 1);
    return text;
  }

  /// Waits for its end.
  bool has_succeeded() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
  }

 private:
  pid_t pid_ = 0;
  os::Descriptor output_;
  std::array<char, 65536> block_{};
  std::string unread_;
};

}  // namespace

std::vector<DumpFile> read_dumps(
    const std::vector<std::string>& paths,
    const std::function<void(const DumpFile&, const JsonFields&)>& use) {
  std::vector<DumpFile> files;
  DumpReader reader(paths);
  while (const auto head_line = reader.line()) {
    const Value head_value = parse_json(*head_line);
    const JsonFields head(head_value);
    DumpFile& file = files.emplace_back(
        DumpFile{printable(head.text("file")), head.flag("named"), head.text("prefix")});
    if (head.has("rank")) file.rank = head.integer("rank");
    const auto body_line = reader.line();
    if (!body_line)
      throw Error(file.path + " is refused: it crashed the reader, or took it more than 60 s");
    try {
      const Value body_value = parse_json(*body_line);
      const JsonFields body(body_value);
      file.is_refused = body.has("refused");
      file.problem = printable(body.text(file.is_refused ? "refused" : "damaged"));
      if (body.has("dump")) use(file, JsonFields(body_value.at("dump")));
    } catch (const Error& error) {
      file.problem = printable(clip(error.what(), 200));
    }
  }
  if (!reader.has_succeeded()) throw Error("python3, which must be 3.9 or later, has not read all");
  return files;
}

}  // namespace gatherd::cli
