#include "daemon/exec/hook_directory.h"

#include <sitecustomize_script.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/json.h"
#include "daemon/exits.h"
#include "os/file.h"
#include "os/process.h"
#include "proto/control_codec.h"
#include "proto/wire_limits.h"

namespace gatherd::cli {
namespace {

std::optional<std::int32_t> count_in(const JsonFields& fields, std::string_view key) {
  if (!fields.has(key)) return std::nullopt;
  return static_cast<std::int32_t>(fields.integer(key, 0, limits::world_size));
}

SeenExit exit_in(const JsonFields& fields) {
  SeenExit exit{.rank = count_in(fields, "rank"),
                .world_size = count_in(fields, "world_size"),
                .pid = fields.integer("ended"),
                .time = fields.number("time")};
  if (fields.has("goodbye")) {
    proto::from_json_text(to_json(fields.dict("goodbye")), exit.goodbye);
  } else {
    // Python gives a signal as a negative code.
    const auto code = static_cast<int>(fields.integer("code", -SIGRTMAX, 255));
    exit.status = code < 0 ? W_EXITCODE(0, -code) : W_EXITCODE(code, 0);
    exit.goodbye = goodbye_for_status(*exit.status);
  }
  return exit;
}

void add_note(std::string_view line, Notes& notes) try {
  const Value object = parse_json(line);
  const JsonFields fields(object);
  if (const auto size = count_in(fields, "python")) {
    notes.has_run_python = true;
    if (*size > 0) notes.world_size = size;
  }
  if (fields.has("lacks_gatherd")) notes.lacks_gatherd = fields.text("lacks_gatherd");
  if (fields.flag("explained")) notes.has_explained = true;
  if (fields.has("connects"))
    notes.ranks[fields.integer("connects")] = count_in(fields, "rank").value_or(0);
  if (const std::string dir = fields.text("dir"); !dir.empty()) {
    std::erase(notes.dirs, dir);
    notes.dirs.push_back(dir);
  }
  if (fields.has("unused_dir")) notes.unused_dirs.insert(fields.text("unused_dir"));
  if (fields.has("ended")) notes.exits.push_back(exit_in(fields));
} catch (const Error&) {
  return;
}

}  // namespace

HookDirectory::HookDirectory()
    : path_(os::real_path(os::variable("TMPDIR").value_or("/tmp")) + "/gatherd-exec-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) os::throw_failure("create", path_);
  os::replace_file(path_ + "/sitecustomize.py", sitecustomize_script);
}

HookDirectory::~HookDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Notes HookDirectory::read_notes() const {
  Notes notes;
  std::ifstream file(path_ + "/notes");
  for (std::string line; std::getline(file, line);) add_note(line, notes);
  return notes;
}

}  // namespace gatherd::cli
