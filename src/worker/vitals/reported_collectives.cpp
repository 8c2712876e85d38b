#include "worker/vitals/reported_collectives.h"

#include <fmt/format.h>

#include "core/wording.h"
#include "proto/wire_limits.h"

namespace gatherd::worker {

ReportedCollectives::Entry ReportedCollectives::enter(core::Time now, proto::GroupId id,
                                                      const proto::GroupSpec& group,
                                                      std::string_view name,
                                                      std::optional<std::int64_t> size) {
  const std::lock_guard lock(mutex_);
  ++entered_;
  auto found = groups_.find(id);
  if (found == groups_.end()) {
    if (groups_.size() == limits::job_groups) return {};
    const std::string of = group.ranks.empty() ? "all ranks" : core::ranks_text(group.ranks);
    const proto::JobGroup told{fmt::format("reported {:x}", id),
                               group.name.empty() ? "(" + of + ")" : group.name,
                               proto::runs_of(group.ranks)};
    found = groups_.emplace(id, Group{told, {}}).first;
  }
  auto& [told, calls] = found->second;
  if (calls.size() == limits::calls_per_job_group) calls.erase(calls.begin());
  calls.push_back({{++told.entered, std::string(name), size ? std::to_string(*size) : ""}, now});
  return {id, told.entered};
}

void ReportedCollectives::leave(Entry entry, bool has_failed) {
  const std::lock_guard lock(mutex_);
  ++left_;
  const auto found = groups_.find(entry.group);
  if (found == groups_.end() || has_failed) return;
  for (Call& made : found->second.calls) {
    if (made.call.number == entry.number) made.call.is_finished = true;
  }
}

Motion ReportedCollectives::motion() const {
  const std::lock_guard lock(mutex_);
  return {entered_ + left_, entered_ > left_};
}

proto::JobGroups ReportedCollectives::groups(core::Time now) const {
  const std::lock_guard lock(mutex_);
  proto::JobGroups groups;
  for (const auto& [id, group] : groups_) {
    proto::JobGroup& told = groups.emplace_back(group.told);
    for (const auto& [call, entered] : group.calls) {
      told.calls.push_back(call);
      told.calls.back().age = std::chrono::duration_cast<proto::Milliseconds>(now - entered);
    }
  }
  return groups;
}

}  // namespace gatherd::worker
