#include <fmt/format.h>
#include <unistd.h>

#include <set>

#include "base/malformed.h"
#include "core/wording.h"
#include "daemon/commands.h"
#include "daemon/dumps/dump_files.h"
#include "daemon/dumps/dumped_job.h"
#include "daemon/view/terminal.h"
#include "os/file.h"
#include "proto/wire_limits.h"

namespace gatherd::cli {
namespace {

/// Names the damaged dumps, and throws for a refused one. A file in a directory is taken for a
/// dump only if it is named like one that could be read, since others end in a number too.
void report_problems(const std::vector<DumpFile>& files, const DumpedJob& job) {
  std::set<std::string_view> prefixes;
  for (const DumpFile& file : files) {
    if (file.problem.empty()) prefixes.insert(file.prefix);
  }
  for (const DumpFile& file : files) {
    if (file.problem.empty() ||
        !(file.is_named || prefixes.empty() || prefixes.contains(file.prefix)))
      continue;
    if (file.is_refused) {
      throw Error(fmt::format("{} is refused, as it holds more than plain data: {}", file.path,
                              file.problem));
    }
    report("warning", fmt::format("{} is left out: {}", file.path, file.problem));
  }
  if (job.dumps() == 0)
    throw Error("there is no flight-recorder dump to read; a dump's name ends with its rank");
  if (const Ranks missing = job.missing(); !missing.empty())
    report("note", "there is no dump of " + core::ranks_text(missing));
}

DumpedJob job_in(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (access(path.c_str(), R_OK) != 0) os::throw_failure("read", path);
  }
  DumpedJob job;
  std::map<Rank, std::string> used;
  std::string clash;
  const auto files = read_dumps(paths, [&](const DumpFile& file, const JsonFields& dump) {
    if (!file.rank || *file.rank >= limits::world_size)
      throw Malformed("its name does not end with a rank");
    const auto rank = static_cast<Rank>(*file.rank);
    if (!job.has(rank)) {
      job.add(rank, dump);
      used[rank] = file.path;
    } else if (os::real_path(used[rank]) != os::real_path(file.path)) {
      clash = fmt::format("{} and {} are both dumps of rank {}; name the files of one failure",
                          used[rank], file.path, rank);
    }
  });
  if (!clash.empty()) throw Error(clash);
  report_problems(files, job);
  return job;
}

std::string text_of(const List& findings, std::size_t dumps) {
  const Terminal terminal = Terminal::of_output();
  if (findings.empty())
    return fmt::format("healthy: no rank waits for another in the {} that could be read\n",
                       dumps == 1 ? "dump" : fmt::format("{} dumps", dumps));
  std::string text;
  for (const Value& item : findings) {
    const JsonFields finding(item);
    text += terminal.wrap((text.empty() ? "unhealthy: " : "") + finding.text("text"), 4) + "\n";
    if (finding.has("advice")) text += terminal.wrap("  " + finding.text("advice"), 4) + "\n";
  }
  return text;
}

}  // namespace

int execute(const DiagnoseCommand& command) {
  constexpr int unhealthy = 3;
  const DumpedJob job = job_in(command.paths);
  const List findings = core::to_list(job.findings());
  Output output;
  output.print(command.json ? to_json(Dict{{"findings", findings}}) + "\n"
                            : text_of(findings, job.dumps()));
  output.flush();
  return findings.empty() ? 0 : unhealthy;
}

}  // namespace gatherd::cli
