#include "record/reading/cache_update.h"

#include <algorithm>

#include "base/malformed.h"
#include "record/reading/parsing_ahead.h"

namespace gatherd::record {
namespace {

/// All of a leg that decides which of its values count.
struct Standing {
  std::uint32_t series;
  std::shared_ptr<const Leg> leg;
  Leg::Verdict verdict = leg->verdict;
  bool may_repeat = leg->may_repeat;
  StepRange steps = leg->steps.highest() < 0 ? StepRange{0, no_step}
                                             : StepRange{leg->steps.lowest(), leg->steps.highest()};

  /// Its steps at which that is different by now.
  [[nodiscard]] std::optional<StepRange> changed_steps() const {
    const Leg::Verdict& now = leg->verdict;
    if (now.lap != verdict.lap || now.jobs_from != verdict.jobs_from ||
        leg->may_repeat != may_repeat)
      return steps;
    std::int64_t first = no_step;
    for (const auto& [own, other] : {std::tie(now, verdict), std::tie(verdict, now)}) {
      for (const StepRange& range : own.replaced) {
        if (std::ranges::count(other.replaced, range) == 0) first = std::min(first, range.first);
      }
    }
    if (first == no_step || first > steps.last) return std::nullopt;
    return StepRange{std::max(first, steps.first), steps.last};
  }
};

std::vector<Standing> standings_in(const Timeline& timeline) {
  std::vector<Standing> standings;
  for (std::uint32_t number = 0; number < timeline.all_series().size(); ++number) {
    for (const auto& [order, pass] : timeline.series(number).passes) {
      for (const auto& [curve, leg] : pass.legs)
        standings.push_back({number, curve->legs.at(order)});
      if (pass.other_keys) standings.push_back({number, pass.other_keys, {.lap = pass.lap}, false});
    }
  }
  return standings;
}

/// What each attempt has logged in a series, be that current or not.
void add_stints(const Timeline::Series& series, std::size_t number, List& stints) {
  for (auto pass = series.passes.begin(); pass != series.passes.end();) {
    const std::uint32_t attempt = pass->first.first;
    const std::int64_t first_step = pass->second.first_step;
    std::pair<double, std::int64_t> last{0, first_step};
    double most_steps = 0;
    for (; pass != series.passes.end() && pass->first.first == attempt; ++pass) {
      for (const auto& [curve, leg] : pass->second.legs) {
        last = std::max(last, {leg->ended, leg->steps.highest()});
        double steps = 0;
        for (const auto& [from, to, stride] : leg->steps.stretches())
          steps += 1 + (static_cast<double>(to - from) / static_cast<double>(stride));
        most_steps = std::max(most_steps, steps);
      }
    }
    stints.emplace_back(Tuple{{attempt, most_steps, number, first_step, last.second, last.first}});
  }
}

void merge_overlaps(std::vector<StepRange>& ranges) {
  std::ranges::sort(ranges, {}, &StepRange::first);
  std::vector<StepRange> merged;
  for (const StepRange& range : ranges) {
    if (merged.empty() || merged.back().last < range.first - 1) merged.push_back(range);
    merged.back().last = std::max(merged.back().last, range.last);
  }
  ranges = std::move(merged);
}

}  // namespace

CacheUpdate::CacheUpdate(const std::string& dir, std::string_view state, std::uint64_t end,
                         std::uint64_t most_bytes)
    : most_bytes_(most_bytes), joiner_(dir) {
  Timeline& timeline = joiner_.timeline();
  if (!state.empty()) {
    proto::Reader in(state);
    position_ = in.get<LineReader::Position>();
    timeline.restore(in);
    in.expect_end();
  }
  const std::vector<Standing> before = standings_in(timeline);
  LineReader reader(dir, position_, end);
  const auto goes_on = [&](std::uint64_t /*lines*/) {
    return reader.position().offset - position_.offset < most_bytes;
  };
  parse_ahead(reader, goes_on, [&](const Row& row, const LinePlace& line) {
    timeline.note(row, static_cast<std::int64_t>(line.offset));
    const std::uint32_t series = timeline.series_of(row);
    new_rows_.add(row, series);
    new_lines_.push_back({series, 0, row.step, line.offset, line.size});
  });
  position_ = reader.position();
  is_at_end_ = reader.finished();
  timeline.settle();
  for (const Standing& old : before) {
    const auto steps = old.changed_steps();
    if (!steps) continue;
    touch(old.series, old.verdict.lap, *steps);
    touch(old.series, old.leg->verdict.lap, *steps);
    revises_ = true;
  }
  for (RowIndex::Entry& line : new_lines_) {
    for (const RowIndex::Entry& entry : joiner_.in_its_laps(line)) {
      touch(entry.series, entry.lap, {entry.step, entry.step});
      joiner_.add(entry);
      line.lap = entry.lap;
    }
  }
  for (auto& [place, ranges] : touched_) merge_overlaps(ranges);
}

void CacheUpdate::touch(std::uint32_t series, std::uint32_t lap, StepRange steps) {
  touched_[{series, lap}].push_back(steps);
}

bool CacheUpdate::touches(std::int64_t series, std::int64_t lap, StepRange steps) const {
  const auto found = touched_.find({series, lap});
  if (found == touched_.end()) return false;
  const auto range = std::ranges::lower_bound(found->second, steps.first, {}, &StepRange::last);
  return range != found->second.end() && range->first <= steps.last;
}

void CacheUpdate::take_back(const CachedLine& line) {
  if (line.series < 0 || line.series >= std::ssize(joiner_.timeline().all_series()) ||
      line.size < 0 || line.offset < 0 ||
      static_cast<std::uint64_t>(line.offset) + line.size > position_.offset)
    throw Malformed("the cache names a line that the record does not have");
  for (const RowIndex::Entry& entry : joiner_.in_its_laps(
           {static_cast<std::uint32_t>(line.series), 0, line.step,
            static_cast<std::uint64_t>(line.offset), static_cast<std::uint32_t>(line.size)})) {
    if (entry.lap == line.lap || touches(entry.series, entry.lap, {entry.step, entry.step}))
      joiner_.add(entry);
  }
}

std::optional<Dict> CacheUpdate::next_part() {
  Columns joined;
  for (std::uint64_t bytes = 0; bytes < most_bytes_;) {
    const RowJoiner::Lines lines = joiner_.next_step();
    if (lines.empty()) break;
    const RowIndex::Entry& first = lines.front();
    const auto own =
        std::ranges::lower_bound(new_lines_, first.offset, {}, &RowIndex::Entry::offset);
    if (own != new_lines_.end() && own->offset == first.offset &&
        joiner_.stands_as_written(lines)) {
      new_rows_.place(static_cast<std::uint32_t>(own - new_lines_.begin()), first.lap, true, lines);
      continue;
    }
    // A step with nothing current keeps its lines too, since a later line may bring them back.
    const auto row = joiner_.current_row(lines);
    const std::uint32_t number =
        row ? joined.add(*row, first.series) : joined.add(Row{.step = first.step}, first.series);
    joined.place(number, first.lap, row.has_value(), lines);
    bytes += first.size;
  }
  if (!joined.empty()) return std::move(joined).finish();
  if (new_rows_.empty()) return std::nullopt;
  return std::exchange(new_rows_, {}).finish();
}

Dict CacheUpdate::as_written() {
  for (std::uint32_t row = 0; row < new_lines_.size(); ++row)
    new_rows_.place(row, new_lines_[row].lap, true, {});
  return std::exchange(new_rows_, {}).finish();
}

Bytes CacheUpdate::state() {
  proto::Writer out;
  out.put<LineReader::Position>(position_);
  joiner_.timeline().save(out);
  return std::move(out).finish();
}

Dict CacheUpdate::facts() {
  const Timeline& timeline = joiner_.timeline();
  List series;
  List stints;
  for (const Timeline::Series& one : timeline.all_series()) {
    add_stints(one, series.size(), stints);
    series.emplace_back(Tuple{{one.phase, one.prefix}});
  }
  List rewinds;
  for (const GoingBack& news : timeline.goings_back()) {
    if (news.kind == GoingBack::rewind)
      rewinds.emplace_back(Tuple{{news.series, news.in_lap, news.steps.first, news.steps.last}});
  }
  return {{"series", std::move(series)},
          {"stints", std::move(stints)},
          {"has_laps", timeline.has_laps()},
          {"rewinds", std::move(rewinds)},
          {"revises", revises_},
          {"is_at_end", is_at_end_},
          {"offset", position_.offset},
          {"lines", position_.lines},
          {"unreadable_lines", position_.unreadable_lines},
          {"first_unreadable", position_.first_unreadable}};
}

}  // namespace gatherd::record
