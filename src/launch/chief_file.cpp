#include "launch/chief_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "os/file.h"
#include "proto/control_codec.h"
#include "proto/reader.h"

namespace gatherd::launch {
namespace {

std::string path_in(const std::string& dir) { return dir + "/chief.json"; }

bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

bool keeps_secrets(const std::string& dir) {
  const std::string path = path_in(dir) + ".new";
  unlink(path.c_str());
  struct stat status{};
  const bool is_known =
      fstat(os::open_file(path, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR).get(), &status) ==
      0;
  unlink(path.c_str());
  return is_known && is_private(status);
}

void require_trust(const std::string& path, const struct stat& status, const ChiefFile& file) {
  const bool does_no_harm = file.token.empty() && (status.st_mode & S_IWOTH) == 0;
  if (is_private(status) || file.is_public || does_no_harm) return;
  throw Error(fmt::format(
      "\"{}\" is not trusted: it belongs to user {} with mode {:o}, and must belong to user {} "
      "with mode 600. Run the chief as the same user, or connect by address",
      printable(path), status.st_uid, status.st_mode & 0777U, geteuid()));
}

}  // namespace

std::optional<ChiefFile> ChiefFile::read(const std::string& dir) {
  const std::string path = path_in(dir);
  const os::Descriptor file = os::open_if_present(path);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return std::nullopt;
  try {
    const Value content = parse_json(os::read_at(file, 0, 65536));
    const JsonFields fields(content);
    std::vector<std::string> numbers;
    for (const Value& number : fields.list("host_numbers")) {
      if (number.is<std::string>()) numbers.push_back(number.as<std::string>());
    }
    ChiefFile chief{
        .process = proto::read_process(fields),
        .local_address = fields.text("local_address"),
        .address = fields.text("address"),
        .token = fields.text("token"),
        .host_numbers = std::move(numbers),
        .exits_with_job = fields.flag("exits_with_job"),
        .is_public = fields.flag("public"),
        .relays = core::relay_use_named(fields.text("relays")).value_or(core::RelayUse::off)};
    require_trust(path, status, chief);
    chief.is_public = chief.is_public || !is_private(status);
    return chief;
  } catch (const Malformed&) {
    // What a crash of the host left. The next chief replaces it.
    return std::nullopt;
  }
}

void ChiefFile::write(const std::string& dir) {
  is_public = !keeps_secrets(dir);
  Dict content{{"local_address", local_address}};
  if (!address.empty()) content.append("address", address);
  if (is_public) content.append("public", true);
  if (!token.empty() && !is_public) content.append("token", token);
  if (!host_numbers.empty())
    content.append("host_numbers", List(host_numbers.begin(), host_numbers.end()));
  content.append("exits_with_job", exits_with_job);
  content.append("relays", core::relay_use_names[static_cast<std::size_t>(relays)]);
  proto::append_process(content, process);
  os::replace_file(path_in(dir), to_json(content) + "\n", S_IRUSR | S_IWUSR);
}

bool ChiefFile::exists(const std::string& dir) { return access(path_in(dir).c_str(), F_OK) == 0; }

void ChiefFile::remove(const std::string& dir) { unlink(path_in(dir).c_str()); }

}  // namespace gatherd::launch
