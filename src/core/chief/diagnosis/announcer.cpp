#include "core/chief/diagnosis/announcer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "core/wording.h"

namespace gatherd::core {

void Announcer::tell_command(const AttemptHeader& header, Dict finding) {
  finding.append("attempt", header.number);
  finding.append("dir", clip(dir_, SIZE_MAX));
  out_.announcements.push_back(to_json(finding));
}

bool Announcer::announce(Time now, const AttemptHeader& header, const Findings& findings) {
  const auto same = [](const Finding& a, const Finding& b) {
    return a.tells_the_same_as(b) && a.is_fault == b.is_fault && a.ranks == b.ranks &&
           a.cause == b.cause;
  };
  if (std::ranges::equal(findings, header.findings, same)) return false;
  const auto is_among = [](const Finding& finding, const Findings& others) {
    return std::ranges::any_of(
        others, [&](const Finding& other) { return finding.tells_the_same_as(other); });
  };
  for (const Finding& old : header.findings) {
    if (!old.stops_the_job() || is_among(old, findings)) continue;
    lines_.say(now, Severity::info,
               fmt::format("withdrawn ({}): {}, as {}", old.kind_name(), ranks_text(old.ranks),
                           header.failed_rank ? "more is known now" : "the job has gone on"),
               out_);
    Dict object = old.to_dict();
    object.append("withdrawn", true);
    tell_command(header, std::move(object));
  }
  for (const Finding& finding : findings) {
    if (is_among(finding, header.findings)) continue;
    if (finding.kind == Finding::Kind::busy) {
      lines_.say(now, Severity::info, finding.text, out_);
      continue;
    }
    lines_.say(now, finding.is_fault ? Severity::error : Severity::warning,
               fmt::format("finding ({}): {}", finding.kind_name(), finding.text), out_);
    tell_command(header, finding.to_dict());
    constexpr int most_faults_told = 16;
    // A lone rank's end is in its output already.
    const bool is_obvious = header.world_size == 1 && finding.kind <= Finding::Kind::raised;
    if (finding.is_fault && !is_obvious && ++faults_told_ <= most_faults_told)
      fault_lines_.push_back(finding.line());
  }
  return true;
}

}  // namespace gatherd::core
