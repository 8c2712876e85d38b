#pragma once

#include <optional>
#include <span>

#include "proto/partial.h"
#include "tensor/layout.h"

namespace gatherd::client {

/// One tensor of a metric.
struct Piece {
  tensor::Operands operands{};
  proto::Share share{};
  /// For a checksum: how many elements of its share come before it.
  std::uint64_t position = 0;
  /// In place of the operands: the state and domain that their framework has reduced them to.
  const proto::Partial* reduced = nullptr;
};

/// One metric, as views of the caller's memory.
struct Measurement {
  proto::Reducer reducer = proto::Reducer::mean;
  /// None for an absent value.
  std::span<const Piece> pieces{};
  std::optional<std::int64_t> replicas{};
  bool elementwise = false;
  std::string_view then{};
  std::span<const double> q{};
  std::uint8_t omitted = 0;
  proto::Reading reading{};

  /// What tells the chief who else holds the piece.
  [[nodiscard]] proto::Share share_of(const Piece& piece) const {
    const bool is_unknown = piece.share.layout == 0 && !replicas;
    return is_unknown && reducer == proto::Reducer::norm ? proto::by_content : piece.share;
  }
};

/// A partial with the reducer and options, and no state. Throws `InvalidData` for a bad option.
proto::Partial head_of(const Measurement& measurement);

/// The first operand that is on a device, or null if the host can do the work. Throws `InvalidData`
/// if they lie in different places.
const TensorView* device_operand(const tensor::Operands& operands);

/// Throws for a piece that cannot be read. Returns at least what the devices' results and the
/// elementwise cells will take.
std::size_t validate_pieces(const Measurement& measurement);

}  // namespace gatherd::client
