#include "core/calls/passes.h"
#include "proto/wire_limits.h"

namespace gatherd::core {

void Passes::write_key(proto::Writer& out, const Key& key) {
  out.count(key.steps.stretches().size());
  for (const StepSet::Stretch& stretch : key.steps.stretches()) out.put<StepSet::Stretch>(stretch);
  for (const std::int64_t step :
       {key.last, key.before_last, key.came_from, key.again_from, key.again_until})
    out.put<std::int64_t>(step);
  out.put<std::uint64_t>(key.visit);
  out.put<std::uint64_t>(key.rollback);
  out.put<std::uint32_t>(key.pass);
  out.put<bool>(key.counted);
}

Passes::Key Passes::read_key(proto::Reader& in) {
  std::vector<StepSet::Stretch> stretches(in.count(sizeof(StepSet::Stretch)));
  std::int64_t highest = -1;
  for (StepSet::Stretch& stretch : stretches) {
    stretch = in.get<StepSet::Stretch>();
    if (stretch.first <= highest || stretch.last < stretch.first || stretch.stride < 1 ||
        (stretch.last - stretch.first) % stretch.stride != 0)
      throw Malformed("a key's steps are out of order");
    highest = stretch.last;
  }
  Key key{.steps = StepSet(std::move(stretches))};
  for (std::int64_t* step :
       {&key.last, &key.before_last, &key.came_from, &key.again_from, &key.again_until})
    *step = in.get<std::int64_t>();
  key.visit = in.get<std::uint64_t>();
  key.rollback = in.get<std::uint64_t>();
  key.pass = in.get<std::uint32_t>();
  key.counted = in.flag();
  return key;
}

void Passes::write(proto::Writer& out) const {
  out.put<std::uint64_t>(ids_);
  out.put<std::uint64_t>(most_stretches_);
  out.put<std::uint64_t>(keys_until_cleaning_);
  out.count(phases_.size());
  for (const auto& [name, phase] : phases_) {
    out.text(name);
    const Rollback& rollback = phase.rollback;
    out.put<std::uint64_t>(rollback.id);
    for (const std::int64_t step : {rollback.from, rollback.at, rollback.until})
      out.put<std::int64_t>(step);
    out.put<std::uint32_t>(rollback.pass);
    out.count(phase.visits.size());
    for (const Visit& visit : phase.visits) out.put<Visit>(visit);
    out.count(phase.keys.size());
    for (std::size_t i = 0; i < phase.keys.size(); ++i) {
      out.text(phase.names->names()[i]);
      write_key(out, phase.keys[i]);
    }
  }
}

Passes Passes::read(proto::Reader& in) {
  Passes passes;
  passes.ids_ = in.get<std::uint64_t>();
  passes.most_stretches_ = std::clamp<std::size_t>(in.get<std::uint64_t>(), 8, 4096);
  passes.keys_until_cleaning_ = in.get<std::uint64_t>();
  for (std::size_t phases = in.count(1, limits::phases); phases > 0; --phases) {
    Phase& phase = passes.phases_[std::string(in.text(limits::name_bytes))];
    phase.rollback = {in.get<std::uint64_t>(), in.get<std::int64_t>(), in.get<std::int64_t>(),
                      in.get<std::int64_t>(), in.get<std::uint32_t>()};
    phase.visits.resize(in.count(sizeof(Visit), most_open_visits));
    for (Visit& visit : phase.visits) visit = in.get<Visit>();
    for (std::size_t keys = in.count(1, limits::keys - passes.key_count_); keys > 0; --keys) {
      if (phase.names->intern(in.text(limits::name_bytes)) != phase.keys.size())
        throw Malformed("a key comes twice");
      phase.keys.push_back(read_key(in));
      ++passes.key_count_;
    }
  }
  return passes;
}

}  // namespace gatherd::core
