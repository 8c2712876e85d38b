#include "daemon/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "os/process.h"

namespace gatherd::cli {
namespace {

constexpr std::size_t block_bytes = 65536;

[[noreturn]] void become(ChildSpec& spec, pid_t parent, int output, int errors, int exec_errors) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, spec.orphan_signal);
  if (getppid() != parent) _exit(1);
  // Outside the terminal's foreground group, a read from it would stop the process.
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(errors, STDERR_FILENO);
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGINT, SIGQUIT})
    static_cast<void>(std::signal(signal, SIG_DFL));
  sigset_t no_signals;
  sigemptyset(&no_signals);
  pthread_sigmask(SIG_SETMASK, &no_signals, nullptr);
  execvpe(spec.arguments[0].c_str(), os::exec_array(spec.arguments).data(),
          os::exec_array(spec.environment).data());
  os::write_fully(exec_errors, os::failure_text("run", spec.arguments[0]));
  _exit(127);
}

}  // namespace

PrefixedStream::PrefixedStream(os::Descriptor source, int destination, std::string prefix)
    : source_(std::move(source)), destination_(destination), prefix_(std::move(prefix)) {
  fcntl(source_.get(), F_SETFL, O_NONBLOCK);
}

bool PrefixedStream::copy() {
  if (!source_) return false;
  std::array<char, block_bytes> buffer{};
  const ssize_t got = read(source_.get(), buffer.data(), buffer.size());
  if (got > 0) unwritten_.append(buffer.data(), static_cast<std::size_t>(got));
  if (got == 0) source_ = {};
  write_lines(got == 0);
  return got > 0;
}

void PrefixedStream::finish() {
  // A pipe holds no more than this, and a process that we could not end might go on filling it.
  for (int reads = 0; reads < 16 && copy(); ++reads) {
  }
  write_lines(true);
  source_ = {};
}

void PrefixedStream::write_lines(bool to_the_end) {
  std::string out;
  std::string_view rest = unwritten_;
  // A progress bar ends its lines with a carriage return alone.
  for (std::size_t end = 0; (end = rest.find_first_of("\r\n")) != std::string_view::npos;) {
    if (rest.substr(end).starts_with("\r\n")) ++end;
    out.append(prefix_).append(rest.substr(0, end + 1));
    rest.remove_prefix(end + 1);
  }
  if (!rest.empty() && (to_the_end || rest.size() >= 16 * block_bytes)) {
    out.append(prefix_).append(std::exchange(rest, {})).append("\n");
  }
  unwritten_.erase(0, unwritten_.size() - rest.size());
  os::write_fully(destination_, out);
}

pid_t start_child(ChildSpec spec, std::vector<PrefixedStream>& streams) {
  os::Pipe output = os::Pipe::open();
  os::Pipe errors = os::Pipe::open();
  os::Pipe exec_errors = os::Pipe::open();
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) os::throw_failure("fork", "");
  if (pid == 0)
    become(spec, parent, output.write_end.get(), errors.write_end.get(),
           exec_errors.write_end.get());
  exec_errors.write_end = {};
  std::array<char, 4096> failure{};
  if (const ssize_t size = read(exec_errors.read_end.get(), failure.data(), failure.size());
      size > 0) {
    waitpid(pid, nullptr, 0);
    throw CannotExecute(std::string(failure.data(), static_cast<std::size_t>(size)));
  }
  streams.emplace_back(std::move(output.read_end), STDOUT_FILENO, spec.prefix);
  streams.emplace_back(std::move(errors.read_end), STDERR_FILENO, spec.prefix);
  return pid;
}

std::vector<pid_t> living_children() {
  std::vector<pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    const auto status = os::status_of(std::stoi(name));
    if (status && status->parent == getpid() && !status->ended) children.push_back(std::stoi(name));
  }
  return children;
}

}  // namespace gatherd::cli
