#include "core/chief/shared/finding.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/malformed.h"
#include "base/secrets.h"
#include "base/text.h"
#include "core/chief/shared/advice.h"

namespace gatherd::core {

bool Finding::tells_the_same_as(const Finding& other) const {
  // Ranks go on stopping one after another.
  if (kind == Kind::stopped) return other.kind == kind;
  return kind == other.kind && ranks == other.ranks && key == other.key &&
         (key.empty() || step == other.step);
}

std::string Finding::line() const {
  return fmt::format("finding ({}): {}. {}", kind_name(), text, advice);
}

Dict Finding::to_dict() const {
  Dict object{{"kind", kind_name()},
              {"ranks", List(ranks.begin(), ranks.end())},
              {"step", step ? Value(*step) : Value()},
              {"text", text},
              {"certain", is_certain},
              {"fault", is_fault},
              {"cause", proto::cause_names[static_cast<std::size_t>(cause)]},
              {"hosts", List(hosts.begin(), hosts.end())},
              {"advice", advice}};
  if (!key.empty()) object.append("key", key);
  return object;
}

std::optional<Finding> Finding::read(const JsonFields& fields, std::int32_t world_size) {
  const auto* name = std::ranges::find(kind_names, fields.text("kind"));
  if (name == kind_names.end()) return std::nullopt;
  Finding finding{.kind = static_cast<Kind>(name - kind_names.begin()),
                  .text = printable(redacted(fields.text("text"))),
                  .is_certain = fields.flag("certain"),
                  .is_fault = fields.flag("fault"),
                  .key = fields.text("key"),
                  .cause = proto::cause_named(fields.text("cause")),
                  .advice = printable(fields.text("advice"))};
  if (finding.advice.empty()) finding.advice = advice_on(finding);
  for (const Value& host : fields.list("hosts")) {
    if (!host.is<std::string>()) throw Malformed("a finding's hosts must be strings");
    finding.hosts.push_back(host.as<std::string>());
  }
  if (fields.has("step")) finding.step = fields.integer("step");
  for (const Value& item : fields.list("ranks")) {
    const auto* rank = item.get_if<std::int64_t>();
    if (rank == nullptr || *rank < 0 || *rank >= world_size)
      throw Malformed("a finding names a rank that the job does not have");
    finding.ranks.push_back(static_cast<Rank>(*rank));
  }
  if (finding.ranks.empty()) throw Malformed("a finding names no rank");
  return finding;
}

List to_list(const Findings& findings) {
  List list;
  for (const Finding& finding : findings) list.emplace_back(finding.to_dict());
  return list;
}

}  // namespace gatherd::core
