#include "core/reduce/outline_feeder.h"

#include <algorithm>

namespace gatherd::core {

void OutlineFeeder::add_call(Rank rank, const Call& call) {
  combiner_.begin_rank(rank, call.pass);
  fold_.for_each_value(*call.outline, [&](std::string_view name, Partial& partial) {
    combiner_.add_without_numbers(name, std::move(partial));
  });
}

void OutlineFeeder::add_rank(Rank rank, std::span<const Call> calls) {
  const auto is_alike = [](const Call& a, const Call& b) {
    return a.outline->shared == b.outline->shared && a.pass == b.pass;
  };
  if (!std::ranges::equal(calls, model_, is_alike)) {
    pause();
    for (const Call& call : calls) add_call(rank, call);
    model_.assign(calls.begin(), calls.end());
    return;
  }
  if (followers_++ == 0) sort_out_keys();
  auto value = own_values_.begin();
  for (std::size_t i = 0; i < calls.size(); ++i) {
    combiner_.begin_rank(rank, calls[i].pass);
    proto::Reader kept(calls[i].outline->kept);
    for (; value != own_values_.end() && value->call == i; ++value) {
      proto::Reader stand_in(value->stand_in);
      Partial partial;
      calls[i].outline->read_value(value->stand_in.empty(), stand_in, kept, partial);
      combiner_.add_without_numbers(fold_.name_of(value->key), std::move(partial));
    }
  }
}

void OutlineFeeder::sort_out_keys() {
  enum Use : std::uint8_t { unused, common, own };
  std::vector<Use> uses(fold_.key_count(), unused);
  Partial stand_in;
  for (std::size_t call = 0; call < model_.size(); ++call) {
    for (proto::Reader in(*model_[call].outline->shared); !in.done();) {
      const auto key = in.get<std::uint32_t>();
      const bool is_kept = in.flag();
      const std::string_view rest = in.rest();
      if (!is_kept) read_partial_into(in, stand_in);
      own_values_.push_back({call, key, rest.substr(0, rest.size() - in.rest().size())});
      if (uses[key] == unused) common_keys_.push_back(key);
      uses[key] = std::max(uses[key], is_kept || stand_in.share.layout != 0 ? own : common);
    }
  }
  std::erase_if(own_values_, [&](const OwnValue& value) { return uses[value.key] != own; });
  std::erase_if(common_keys_, [&](std::uint32_t key) { return uses[key] != common; });
}

void OutlineFeeder::pause() {
  for (const std::uint32_t key : common_keys_) combiner_.repeat(fold_.name_of(key), followers_);
  model_.clear();
  followers_ = 0;
  own_values_.clear();
  common_keys_.clear();
}

}  // namespace gatherd::core
