#pragma once

#include <deque>

#include "client/python/native/metric.h"
#include "client/python/native/tensor_reader.h"

namespace gatherd::python {

/// Turns one metric's value, be it a number, a tensor, a list or a distributed tensor, into pieces.
class PieceReader {
 public:
  /// Throws `UnsupportedType` or `InvalidData`.
  PieceReader(TensorReader& tensors, const Metric& metric, bool wants_identities);
  PieceReader(const PieceReader&) = delete;
  PieceReader& operator=(const PieceReader&) = delete;
  ~PieceReader() = default;

  [[nodiscard]] std::span<const client::Piece> pieces() const {
    return more_ ? std::span(more_->pieces) : std::span(&first_, count_);
  }
  /// Those of the tensors that the host reads.
  [[nodiscard]] std::int64_t host_elements() const { return host_elements_; }

  /// Of those tensors that could be told again.
  std::vector<client::Rereading::Identity> take_identities() { return std::move(identities_); }

 private:
  /// What a single tensor with no options does without, so that it allocates nothing.
  struct More {
    std::vector<client::Piece> pieces;
    std::deque<Viewed> views;
    std::deque<proto::Partial> reduced;
  };

  void read_groups(nb::handle groups);
  void read_piece(nb::handle value, nb::handle weight, nb::handle where, const proto::Share& share);
  /// Gives a tensor of DDP's its share, and notes the identity.
  void recognize(nb::handle value, Viewed& viewed, bool is_read, proto::Share& share);
  bool reduce_through_framework(nb::handle value, nb::handle weight, nb::handle where,
                                client::Piece& piece);
  Viewed& new_view();
  More& more();

  TensorReader& tensors_;
  const Metric& metric_;
  bool wants_identities_;
  std::vector<client::Rereading::Identity> identities_;
  std::array<std::optional<Viewed>, tensor::operand_count> first_views_;
  client::Piece first_;
  std::size_t count_ = 0;
  std::unique_ptr<More> more_;
  std::uint64_t position_ = 0;
  std::int64_t host_elements_ = 0;
};

}  // namespace gatherd::python
