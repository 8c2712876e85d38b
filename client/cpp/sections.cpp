#include "client/cpp/sections.h"

#include <algorithm>

#include "proto/call.h"

namespace gatherd::client {
namespace {

std::string key_of_section(std::string_view name) { return std::string("timer/").append(name); }

}  // namespace

void Sections::validate(std::string_view name) {
  proto::validate_name("a timer's key", key_of_section(name));
}

bool Sections::add(std::string_view name, double seconds) {
  auto section =
      std::ranges::find_if(sections_, [&](const auto& known) { return known.first == name; });
  if (section == sections_.end()) {
    if (sections_.size() == limits::timers) return false;
    section = sections_.emplace(section, name, proto::Cell{});
  }
  section->second.weight += 1;
  section->second.value += seconds;
  return true;
}

void Sections::move_into(CapturedValues& values) {
  const std::size_t size_before = values.bytes.size();
  for (const auto& [name, cell] : sections_) {
    values.bytes.text(key_of_section(name));
    proto::write_partial(values.bytes, {.reducer = proto::Reducer::timer, .state = cell});
  }
  values.most_bytes += values.bytes.size() - size_before;
  sections_.clear();
}

}  // namespace gatherd::client
