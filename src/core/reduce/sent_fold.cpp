#include "core/reduce/sent_fold.h"

#include "core/reduce/early_fold.h"
#include "proto/wire_limits.h"

namespace gatherd::core {
namespace {

SentFold::Form read_form(std::string_view values, std::size_t keys) {
  SentFold::Form form{.values = values};
  Partial stand_in;
  for (proto::Reader in(values); !in.done();) {
    if (in.get<std::uint32_t>() >= keys) throw Malformed("an outline has a key with no name");
    if (in.flag()) {
      ++form.kept;
      continue;
    }
    read_partial_into(in, stand_in);
    const proto::Share& share = stand_in.share;
    if (!is_summable(stand_in) || share.shard >= EarlyFold::most_shards_in_a_call)
      throw Malformed("an outline has a stand-in for a value that must be kept");
    if (share.layout == 0) continue;
    if (form.shard_counts.size() <= share.shard)
      form.shard_counts.resize(share.shard + 1, UINT32_MAX);
    form.shard_counts[share.shard] = std::min(form.shard_counts[share.shard], share.shards);
  }
  return form;
}

}  // namespace

SentFold::SentFold(proto::Reader& in) : names(in.count(4, 2 * limits::keys)) {
  for (std::string_view& name : names) name = in.text(limits::name_bytes);
  forms.resize(in.count(8));
  for (Form& form : forms) form = read_form(in.blob(), names.size());
  totals.resize(in.count(8));
  for (auto& [pass, by_key] : totals) {
    pass = in.get<std::uint32_t>();
    by_key.resize(in.count(7, names.size()));
    for (KeyTotals& key : by_key) key.read(in);
  }
}

SentFold::Call SentFold::Call::read(std::string_view encoded) {
  proto::Reader in(encoded);
  Call call{.form = in.get<std::uint32_t>()};
  call.shards.resize(in.count(4, EarlyFold::most_shards_in_a_call));
  for (std::uint32_t& shard : call.shards) shard = in.get<std::uint32_t>();
  call.kept = in.rest();
  return call;
}

void SentFold::check_call(std::string_view encoded) const {
  const Call call = Call::read(encoded);
  if (call.form >= forms.size() ||
      !std::ranges::equal(call.shards, forms[call.form].shard_counts, std::less()))
    throw Malformed("a folded call does not fit its outline");
  proto::Reader kept(call.kept);
  for (std::size_t left = forms[call.form].kept; left > 0; --left) proto::skip_partial(kept);
  kept.expect_end();
}

}  // namespace gatherd::core
