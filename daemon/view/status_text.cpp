#include "daemon/view/status_text.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/text.h"
#include "core/wording.h"
#include "daemon/view/rank_table.h"
#include "record/system_rows.h"

namespace gatherd::cli {
namespace {

std::string indented(std::string_view text, std::size_t indent, const Terminal& terminal) {
  std::string out;
  for (const std::string_view line : lines_of(text)) {
    const std::size_t own_indent = line.starts_with("    ") ? 4 : 2;
    out +=
        terminal.wrap(std::string(indent, ' ') + printable(line), indent + own_indent + 2) + "\n";
  }
  return out;
}

std::string diagnosis_text(const JsonFields& status, const Terminal& terminal) {
  const bool healthy = status.flag("healthy");
  const std::string verdict = healthy ? "healthy:" : "unhealthy:";
  std::string findings = verdict + " ";
  for (const Value& finding : status.list("diagnosis"))
    findings += finding.as<std::string>() + "\n";
  return terminal.paint(healthy ? Colour::green : Colour::red, verdict) +
         indented(findings, 0, terminal).substr(verdict.size());
}

/// What to do about the root cause, and how the earlier attempts ended.
std::string aftermath_text(const JsonFields& status, const Terminal& terminal) {
  std::string text;
  if (const List& findings = status.list("findings"); !findings.empty()) {
    const JsonFields first(findings[0]);
    if (const std::string advice = first.text("advice"); !advice.empty())
      text += fmt::format("cause: {}. {}\n", first.text("cause"), advice);
  }
  for (const Value& item : status.list("earlier_attempts")) {
    const JsonFields earlier(item);
    const List& findings = earlier.list("findings");
    text += fmt::format("attempt {} {}{}\n", earlier.integer("attempt"), earlier.text("outcome"),
                        findings.empty() ? "" : ": " + JsonFields(findings[0]).text("text"));
  }
  return text.empty() ? text : indented(text, 0, terminal);
}

std::string run_text(const Value& status) {
  const JsonFields fields(status);
  std::string text = printable(fields.text("dir"));
  if (fields.has("attempt")) {
    text += fmt::format("{}attempt {}, {}, {}", text.empty() ? "" : ": ", fields.integer("attempt"),
                        core::counted(fields.integer("world_size"), "rank"),
                        printable(fields.text("outcome")));
  }
  if (fields.has("chief")) {
    const JsonFields chief(status.at("chief"));
    text +=
        fmt::format("; chief on {}, pid {}", printable(chief.text("host")), chief.integer("pid"));
  }
  if (fields.has("guests") && fields.integer("guests") > 0)
    text += "; " + core::counted(fields.integer("guests"), "guest");
  if (fields.integer("refusals") > 0)
    text += "; " + core::counted(fields.integer("refusals"), "refusal");
  return text;
}

/// The extremes of a few figures of the machines.
std::string machines_text(const List& rows, const Terminal& terminal) {
  std::vector<Dict> dicts;
  for (const Value& row : rows) dicts.push_back(row.as<Dict>());
  const auto curves = record::curves_of_system(dicts);
  std::vector<std::string> parts;
  const auto add = [&](const std::string& figure, std::string_view title, auto text_of) {
    const auto least = curves.find("system/" + figure + "/min");
    if (least == curves.end()) return;
    const std::string low = text_of(least->second);
    const std::string high = text_of(curves.at("system/" + figure + "/max"));
    parts.push_back(fmt::format("{} {}{}", title, low, low == high ? "" : " to " + high));
  };
  const auto size = [](double bytes) {
    return core::size_text(static_cast<std::uint64_t>(std::max(bytes, 0.0)));
  };
  add("ranks/cpu", "cores of a rank", [](double cores) { return fmt::format("{:.1f}", cores); });
  add("ranks/memory", "its memory", size);
  add("ranks/gpu_use", "GPU use", [](double use) { return fmt::format("{:.0f}%", 100 * use); });
  add("ranks/gpu_temperature", "GPU heat",
      [](double heat) { return fmt::format("{:.0f} C", heat); });
  add("hosts/disk_free", "free on the disk", size);
  if (parts.empty()) return {};
  return terminal.paint(Colour::faint,
                        terminal.wrap(fmt::format("{}", fmt::join(parts, "; ")), 2)) +
         "\n";
}

std::string abridgement_text(const JsonFields& status, const Terminal& terminal) {
  const List& listed = status.list("ranks");
  if (std::ssize(listed) >= status.integer("world_size")) return {};
  std::string text = fmt::format(
      "The table has the first few of each kind, {} in all. Of all ranks", listed.size());
  for (const auto& [state, count] : status.dict("states")) {
    if (count != 0)
      text += fmt::format(", {} {}", count.as<std::int64_t>(), printable(state.as<std::string>()));
  }
  return terminal.paint(Colour::faint, terminal.wrap(text + ".", 2)) + "\n";
}

std::string stacks_text(const List& stacks, const Terminal& terminal) {
  std::string text;
  for (const Value& answer : stacks) {
    const JsonFields fields(answer);
    Ranks ranks;
    for (const Value& rank : fields.list("ranks"))
      ranks.push_back(static_cast<Rank>(rank.as<std::int64_t>()));
    text +=
        "\n" + terminal.paint(Colour::bold, terminal.wrap(core::ranks_text(ranks) + ":", 2)) + "\n";
    text +=
        indented(fields.has("stack") ? fields.text("stack") : "no stack: " + fields.text("problem"),
                 2, terminal);
  }
  return text;
}

}  // namespace

std::string status_text(const Value& status, const Terminal& terminal) {
  const JsonFields fields(status);
  return diagnosis_text(fields, terminal) + aftermath_text(fields, terminal) + "\n" +
         terminal.paint(Colour::faint, terminal.wrap(run_text(status), 2)) + "\n" +
         rank_table(fields.list("ranks"), terminal) + abridgement_text(fields, terminal) +
         machines_text(fields.list("machines"), terminal) +
         stacks_text(fields.list("stacks"), terminal);
}

}  // namespace gatherd::cli
