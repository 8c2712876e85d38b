#include "proto/binary_fields.h"
#include "record/timeline.h"

namespace gatherd::record {
namespace {

using proto::Is;

/// Both go through the lists of fields below.
struct TimelineWriter {
  proto::Writer& out;

  void operator()(const auto&... all) { (put(all), ...); }
  void put(const core::StepSet& steps) { steps.write(out); }
  void put(const std::string& text) { out.text(text); }
  void put(const StepRange& range) { (*this)(range.first, range.last); }
  template <class A, class B>
  void put(const std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class... T>
  void put(const std::tuple<T...>& tuple) {
    std::apply(*this, tuple);
  }
  void put(const std::ranges::sized_range auto& items) {
    out.count(items.size());
    for (const auto& item : items) put(item);
  }
  template <class T>
    requires std::is_arithmetic_v<T>
  void put(T number) {
    out.put<T>(number);
  }
};

struct TimelineReader {
  proto::Reader& in;

  void operator()(auto&... all) { (get(all), ...); }
  void get(core::StepSet& steps) { steps = core::StepSet::read(in); }
  void get(std::string& text) { text = in.text(SIZE_MAX); }
  void get(bool& flag) { flag = in.flag(); }
  void get(StepRange& range) { (*this)(range.first, range.last); }
  template <class A, class B>
  void get(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class... T>
  void get(std::tuple<T...>& tuple) {
    std::apply(*this, tuple);
  }
  template <class T>
  void get(std::vector<T>& items) {
    items.resize(in.count(sizeof(T)));
    for (T& item : items) get(item);
  }
  template <class Key, class T>
  void get(std::map<Key, T>& items) {
    for (std::size_t left = in.count(1); left > 0; --left) {
      Key key{};
      get(key);
      get(items[key]);
    }
  }
  template <class T>
    requires std::is_arithmetic_v<T>
  void get(T& number) {
    number = in.get<T>();
  }
};

void leg_fields(auto& io, Is<Leg> auto& leg) {
  io(leg.steps, leg.first_steps_by_ranks, leg.first_step.ranks, leg.first_step.in_earlier_rows,
     leg.first_step.is_late, leg.began, leg.went_on, leg.ended, leg.left, leg.may_repeat,
     leg.is_latest, leg.was_judged, leg.verdict.lap, leg.verdict.jobs_from, leg.verdict.replaced,
     leg.verdict.old_curve);
}

void pass_fields(auto& io, Is<Timeline::Pass> auto& pass) {
  io(pass.ranks, pass.lap, pass.first_step, pass.has_several_steps);
}

void series_fields(auto& io, Is<Timeline::Series> auto& series) {
  io(series.phase, series.prefix, series.ranks, series.rewound, series.went_on_at);
}

void require(bool holds) {
  if (!holds) throw Malformed("the saved timeline contradicts itself");
}

/// Such counts are doubled, and added to.
void require_count(std::int64_t ranks) { require(ranks >= 0 && ranks < INT64_MAX / 4); }

}  // namespace

void Timeline::save(proto::Writer& out) const {
  TimelineWriter io{out};
  out.count(series_.size());
  for (std::size_t number = 0; number < series_.size(); ++number) {
    const Series& series = series_[number];
    out.text(series_names_.names()[number]);
    series_fields(io, series);
    out.count(series.passes.size());
    for (const auto& [order, pass] : series.passes) {
      io(order, pass.other_keys != nullptr);
      pass_fields(io, pass);
      out.count(pass.legs.size());
      for (const auto& [curve, leg] : pass.legs) {
        out.put<Source>(leg->source);
        out.text(curve->key);
        leg_fields(io, *leg);
      }
    }
  }
  io(labels_);
}

void Timeline::restore(proto::Reader& in) {
  TimelineReader io{in};
  for (std::size_t series_left = in.count(1); series_left > 0; --series_left) {
    require(series_names_.intern(in.trusted_text()) == series_.size());
    Series& series = series_.emplace_back();
    series_fields(io, series);
    for (std::size_t passes_left = in.count(1); passes_left > 0; --passes_left) {
      PassOrder order;
      bool has_other_keys = false;
      io(order, has_other_keys);
      pass_fields(io, series.passes[order]);
      require_count(series.passes[order].ranks);
      if (has_other_keys) leg_of(series, nullptr, Source::log, order, true);
      for (std::size_t legs_left = in.count(1); legs_left > 0; --legs_left) {
        const Source source = in.choice(Source::reduce, "source");
        Curve* curve = curve_of(series, source, in.text(SIZE_MAX), true);
        require(curve != nullptr);
        Leg& leg = **leg_of(series, curve, source, order, true);
        leg_fields(io, leg);
        require_count(leg.first_step.ranks);
        require_count(leg.first_step.in_earlier_rows);
        require(leg.steps.highest() >= 0 && !leg.first_steps_by_ranks.empty());
        if (leg.is_latest) require(std::exchange(curve->latest, &leg) == nullptr);
      }
    }
  }
  io(labels_);
  for (const auto& [label, order] : labels_) require(std::get<0>(label) < series_.size());
  legs_when_settled_ = leg_count_;
  is_unsettled_ = true;
}

}  // namespace gatherd::record
