#include "core/reduce/content_totals.h"

#include <algorithm>
#include <bit>

namespace gatherd::core {
namespace {

constexpr std::uint64_t mixed_bits(std::uint64_t bits) {
  bits = (bits ^ (bits >> 32U)) * 0x9E3779B97F4A7C15;
  return bits ^ (bits >> 29U);
}

/// Zeros add nothing and show nothing.
bool is_telling(const proto::Content& content) {
  return !content.is_constant() && content.squares != 0;
}

}  // namespace

void ContentTotals::add_rank(const proto::Contents& contents, std::span<const Partial> others) {
  has_data_ = has_data_ || !contents.empty();
  std::uint64_t likeness = 0;
  std::vector<std::uint64_t> constants;
  for (const proto::Content& content : contents) {
    if (is_telling(content)) {
      likeness += mixed_bits(content.fingerprint);
    } else if (!is_finite(content.squares)) {
      sum_ = sum_of(sum_, content.squares);
    } else if (content.squares != 0) {
      constants.push_back(content.fingerprint);
      constants_.try_emplace(content.fingerprint, Constant{content.squares, 0, {}});
    }
  }
  for (const Partial& other : likeness == 0 ? others : others.first(0)) {
    if (other.share != proto::by_content) likeness += mixed_bits(other.share.layout);
  }
  std::uint32_t party = 0;
  if (likeness != 0) {
    const auto [known, is_new] = parties_.try_emplace(likeness, overlaps_.size());
    party = known->second;
    if (is_new) overlaps_.push_back(false);
    if (is_new && party == 1) first_party_ = contents;
    if (is_new && party == 2) add_party(std::exchange(first_party_, {}), 1);
    if (is_new && party > 1) add_party(contents, party);
  }
  std::ranges::sort(constants);
  for (auto first = constants.begin(); first != constants.end();) {
    const auto end = std::upper_bound(first, constants.end(), *first);
    Constant& constant = constants_[*first];
    ++constant.ranks;
    std::uint32_t& count = constant.count_by_party[party];
    count = std::max(count, static_cast<std::uint32_t>(end - first));
    first = end;
  }
}

[[gnu::flatten]] void ContentTotals::add_party(const proto::Contents& contents,
                                               std::uint32_t party) {
  make_room(contents.size());
  for (const proto::Content& content : contents) {
    if (!is_telling(content)) continue;
    Tensor& tensor = find(content.fingerprint);
    if (tensor.party != party) {
      if (tensor.party != 0) overlaps_[tensor.party] = overlaps_[party] = true;
      tensor = {content.fingerprint, party, 0, tensor.counted};
    }
    if (++tensor.in_party <= tensor.counted) continue;
    ++tensor.counted;
    sum_ = sum_of(sum_, content.squares);
  }
}

ContentTotals::Tensor& ContentTotals::find(std::uint64_t fingerprint) {
  for (std::uint64_t index = mixed_bits(fingerprint);; ++index) {
    Tensor& tensor = tensors_[index & (tensors_.size() - 1)];
    if (tensor.party == 0 || tensor.fingerprint == fingerprint) return tensor;
  }
}

void ContentTotals::make_room(std::size_t more) {
  most_tensors_ += more;
  if (3 * most_tensors_ <= 2 * tensors_.size()) return;
  const std::vector<Tensor> earlier =
      std::exchange(tensors_, std::vector<Tensor>(std::bit_ceil(3 * most_tensors_)));
  for (const Tensor& tensor : earlier) {
    if (tensor.party != 0) find(tensor.fingerprint) = tensor;
  }
}

[[gnu::flatten]] Cell ContentTotals::finish() const {
  Squares sum = sum_;
  for (const proto::Content& content : first_party_) {
    if (is_telling(content)) sum = sum_of(sum, content.squares);
  }
  // With a NaN or an infinity, nothing else matters.
  const bool is_settled = !is_finite(sum);
  for (const auto& [fingerprint, constant] : constants_) {
    const bool is_in_one_party = constant.count_by_party.size() == 1;
    for (const auto& [party, count] : constant.count_by_party) {
      if (!is_settled && constant.ranks > 1 && (is_in_one_party ? party == 0 : overlaps_[party])) {
        throw InvalidData(
            "several ranks report the same number or constant tensor, and nothing shows whether "
            "those are copies; pass replicas=1 if each counts, or the number of ranks that hold "
            "each copy");
      }
      sum = sum_of(sum, scaled(constant.squares, count));
    }
  }
  return {.weight = has_data_ ? 1.0 : 0.0, .value = sum};
}

}  // namespace gatherd::core
