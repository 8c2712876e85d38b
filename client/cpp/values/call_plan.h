#pragma once

#include <span>

#include "proto/key_set.h"
#include "proto/partial.h"

namespace gatherd::client {

/// All of a call of plain numbers but the numbers, ready for each time that it is repeated.
class CallPlan {
 public:
  /// `values` are those of a `Capture` that has had nothing but `add_number`.
  CallPlan(std::string_view values, std::size_t most_bytes)
      : named_(values), most_bytes_(most_bytes) {
    for (proto::Reader in(named_); !in.done();) {
      in.trusted_text();
      ends_.push_back(in.raw(proto::single_bytes).end() - named_.data());
    }
  }

  [[nodiscard]] std::size_t size() const { return ends_.size(); }
  [[nodiscard]] std::size_t most_bytes() const { return most_bytes_; }

  /// The same bytes as `add_number` would write.
  void write_named(std::span<const double> numbers, proto::Writer& out) const {
    char* bytes = out.extend(named_.size());
    named_.copy(bytes, named_.size());
    for (std::size_t i = 0; i < numbers.size(); ++i)
      std::memcpy(bytes + ends_[i] - sizeof(double), &numbers[i], sizeof(double));
  }

  /// Those bytes without the names, which are `keys()`.
  static Bytes nameless(std::span<const double> numbers) {
    const std::size_t size = numbers.size() * proto::single_bytes;
    auto bytes = std::make_shared_for_overwrite<char[]>(size);
    for (std::size_t i = 0; i < numbers.size(); ++i)
      proto::put_single(&bytes[static_cast<std::ptrdiff_t>(i * proto::single_bytes)],
                        proto::Reducer::mean, numbers[i]);
    const std::string_view view(bytes.get(), size);
    return {std::move(bytes), view};
  }

  /// Not thread-safe.
  const proto::SharedKeySet& keys() {
    if (keys_) return keys_;
    proto::Writer names;
    for (proto::Reader in(named_); !in.done(); in.raw(proto::single_bytes))
      names.text(in.trusted_text());
    return keys_ = std::make_shared<const proto::KeySet>(names.view());
  }

 private:
  std::string named_;
  std::size_t most_bytes_;
  /// Where each number ends in `named_`.
  std::vector<std::size_t> ends_;
  proto::SharedKeySet keys_;
};

}  // namespace gatherd::client
