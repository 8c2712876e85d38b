#include "launch/chief_file.h"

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

}  // namespace

std::optional<ChiefFile> ChiefFile::read(const std::string& dir) {
  const std::string path = path_in(dir);
  const os::Descriptor file = os::open_if_present(path);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return std::nullopt;
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw Error(fmt::format(
        "\"{}\" is not trusted: it belongs to user {} with mode {:o}, and must belong to user {} "
        "with mode 600. Run the chief as the same user, or connect by address",
        printable(path), status.st_uid, status.st_mode & 0777U, geteuid()));
  }
  try {
    const Value content = parse_json(os::read_at(file, 0, 65536));
    const JsonFields fields(content);
    std::vector<std::string> numbers;
    for (const Value& number : fields.list("host_numbers")) {
      if (number.is<std::string>()) numbers.push_back(number.as<std::string>());
    }
    return ChiefFile{.process = proto::read_process(fields),
                     .local_address = fields.text("local_address"),
                     .address = fields.text("address"),
                     .token = fields.text("token"),
                     .host_numbers = std::move(numbers),
                     .exits_with_job = fields.flag("exits_with_job")};
  } catch (const Malformed&) {
    // What a crash of the host left. The next chief replaces it.
    return std::nullopt;
  }
}

void ChiefFile::write(const std::string& dir) const {
  Dict content{{"local_address", local_address}};
  if (!address.empty()) content.append("address", address);
  if (!token.empty()) content.append("token", token);
  if (!host_numbers.empty())
    content.append("host_numbers", List(host_numbers.begin(), host_numbers.end()));
  content.append("exits_with_job", exits_with_job);
  proto::append_process(content, process);
  os::replace_file(path_in(dir), to_json(content) + "\n", S_IRUSR | S_IWUSR);
}

void ChiefFile::remove(const std::string& dir) { unlink(path_in(dir).c_str()); }

}  // namespace gatherd::launch
