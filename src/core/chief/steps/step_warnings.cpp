#include "core/chief/steps/step_warnings.h"

#include <fmt/format.h>

#include "base/text.h"
#include "core/wording.h"

namespace gatherd::core {

void StepWarnings::warn(Time now, const Row& row, const std::string& text) {
  lines_.say(now, Severity::warning,
             fmt::format("step {} of phase {} {}", row.step, quote(row.phase), text), attempt_.out);
}

void StepWarnings::note(Time now, const Row& row, const std::vector<KeyError>& errors) {
  constexpr std::size_t most_keys_warned_of = 100;
  if (!row.amends && row.ranks > 0 && std::exchange(last_missing_, row.missing) != row.missing &&
      !row.missing.empty()) {
    warn(now, row,
         "is written without " + ranks_text(row.missing) + ":" +
             attempt_.roster.whereabouts(row.missing, now));
  }
  for (const auto& [key, failure] : errors) {
    if (keys_warned_of_.size() == most_keys_warned_of || !keys_warned_of_.insert(key).second)
      continue;
    const std::string text =
        fmt::format("has no value for {}: {}", quote(key), printable(failure.message));
    warn(now, row, text);
    if (!failure.ranks.empty())
      attempt_.send(failure.ranks.front(),
                    proto::Notice{fmt::format("step {} {}", row.step, text)});
  }
}

void StepWarnings::note_late(Time now, const Row& row, Rank sender) {
  if (!warned_late_.insert(as_shown(sender)).second) return;
  const std::string text = fmt::format(
      "logged step {} of phase {} when its row could not be amended any more; such values are "
      "marked \"late\", and count only for keys that the row lacks",
      row.step, quote(row.phase));
  lines_.say(now, Severity::warning, ranks_text({sender}) + " " + text, attempt_.out);
  attempt_.send(sender, proto::Notice{text});
}

}  // namespace gatherd::core
