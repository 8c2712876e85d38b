#include "client/cpp/logging/sections.h"

#include <algorithm>

#include "proto/call.h"

namespace gatherd::client {
namespace {

constexpr std::string_view section_prefix = "timer/";

}  // namespace

std::string Sections::key_of(std::string_view name) {
  return std::string(section_prefix).append(name);
}

void Sections::validate(std::string_view name) {
  proto::validate_name("a timer's key", key_of(name));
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

bool Sections::add(std::shared_ptr<const tensor::gpu::DeviceCall> timed) {
  constexpr std::size_t most_waiting = 1024;
  for (; !on_devices_.empty() && on_devices_.front()->ready() &&
         on_devices_.front()->failure().empty();
       on_devices_.pop_front()) {
    proto::Reader in(on_devices_.front()->values());
    const std::string_view name = in.trusted_text().substr(section_prefix.size());
    if (!add(name, std::get<proto::Cell>(proto::read_partial(in).state).value)) break;
  }
  if (on_devices_.size() == most_waiting) return false;
  on_devices_.push_back(std::move(timed));
  return true;
}

void Sections::move_into(CapturedValues& values) {
  const std::size_t size_before = values.bytes.size();
  for (const auto& [name, cell] : sections_) {
    values.bytes.text(key_of(name));
    proto::write_partial(values.bytes, {.reducer = proto::Reducer::timer, .state = cell});
  }
  values.most_bytes += values.bytes.size() - size_before;
  sections_.clear();
  for (auto& timed : on_devices_) {
    values.most_bytes += timed->first_name().size() + 40;
    values.pending.push_back({values.bytes.size(), std::move(timed)});
  }
  on_devices_.clear();
}

}  // namespace gatherd::client
