#include "client/python/native/piece_reader.h"

#include <algorithm>

#include "core/reduce/fold.h"

namespace gatherd::python {
namespace {

using proto::Fold;

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

proto::Partial cell_from(nb::handle weight, nb::handle value) {
  proto::Cell cell{.weight = nb::cast<double>(weight)};
  if (!PyLong_Check(value.ptr())) {
    cell.value = nb::cast<double>(value);
    return {.state = cell};
  }
  const nb::object upper = nb::borrow(value) >> nb::int_(64);
  cell.integer = (proto::Int128{nb::cast<std::int64_t>(upper)} * (proto::Int128{1} << 64U)) +
                 PyLong_AsUnsignedLongLongMask(value.ptr());
  return {.domain = PyBool_Check(value.ptr()) ? proto::Domain::boolean : proto::Domain::integer,
          .state = cell};
}

/// From the fields that `_framework_reduce` returns.
proto::Partial partial_from(Fold fold, const nb::tuple& fields) {
  const auto count = [&](std::size_t index) { return nb::cast<std::uint64_t>(fields[index]); };
  const auto real = [&](std::size_t index) { return nb::cast<double>(fields[index]); };
  switch (fold) {
    case Fold::moments:
      return {.state = proto::Moments{count(0), count(1), real(2), real(3), real(4), real(5),
                                      static_cast<std::uint8_t>(count(6))}};
    case Fold::checksum:
      return {.state = proto::Checksum{count(0), count(1), count(2),
                                       static_cast<std::uint32_t>(count(3))}};
    case Fold::sketch: {
      proto::Sketch sketch{.nonfinite = count(0), .min = real(1), .max = real(2)};
      for (const nb::handle entry : fields[3]) {
        sketch.entries.push_back(
            {nb::cast<std::uint16_t>(entry[0]), nb::cast<std::uint64_t>(entry[1])});
      }
      return {.state = std::move(sketch)};
    }
    case Fold::total:
    case Fold::squares:
    case Fold::least:
    case Fold::greatest:
    case Fold::text:
      break;
  }
  return cell_from(fields[0], fields[1]);
}

const char* name_in_python(Fold fold) {
  switch (fold) {
    case Fold::total:
      return "total";
    case Fold::squares:
      return "squares";
    case Fold::least:
      return "least";
    case Fold::greatest:
      return "greatest";
    case Fold::moments:
      return "moments";
    case Fold::sketch:
      return "sketch";
    case Fold::checksum:
      return "checksum";
    case Fold::text:
      break;
  }
  return "";
}

}  // namespace

PieceReader::PieceReader(TensorReader& tensors, const Metric& metric, bool wants_identities) try
    : tensors_(tensors), metric_(metric), wants_identities_(wants_identities) {
  const nb::handle value = metric.value;
  if (value.is_none()) return;
  const bool is_list = is_sequence(value);
  if (is_list && metric.weight.is_none() && metric.where.is_none() && !metric.elementwise) {
    // A copy, since reading a tensor can run Python code.
    const nb::tuple items(value);
    if (std::ranges::all_of(items, [](nb::handle item) {
          return item.is_none() || TensorReader::is_plain_tensor(item);
        })) {
      for (const nb::handle item : tensors_.hold(items)) {
        if (!item.is_none()) read_piece(item, metric.weight, metric.where, {});
      }
      return;
    }
  }
  if (is_list || TensorReader::has_parts(value) || TensorReader::has_parts(metric.weight) ||
      TensorReader::has_parts(metric.where)) {
    read_groups(tensors_.hold(helper(Helpers::pieces, "split")(
        to_str(name_of(metric.reducer)), value, metric.weight, metric.where,
        metric.replicas.value_or(1), metric.elementwise)));
  } else {
    read_piece(value, metric.weight, metric.where, {});
  }
} catch (const nb::python_error& error) {
  rethrow_as_error(error);
}

void PieceReader::read_groups(nb::handle groups) {
  proto::Share previous;
  for (const nb::handle group : groups) {
    proto::Share share;
    if (const nb::object packed = group[0]; !packed.is_none()) {
      const auto bytes = nb::cast<nb::bytes>(packed);
      share = proto::Reader({bytes.c_str(), bytes.size()}).get<proto::Share>();
    }
    if (std::exchange(previous, share) != share) position_ = 0;
    const nb::object weight = group[2];
    const nb::object where = group[3];
    for (const nb::handle value : group[1]) read_piece(value, weight, where, share);
  }
}

void PieceReader::read_piece(nb::handle value, nb::handle weight, nb::handle where,
                             const proto::Share& share) {
  client::Piece piece{.share = share, .position = position_};
  Viewed& viewed = new_view();
  bool is_read = tensors_.read_quickly(value, viewed);
  const bool is_sparse = !is_read && metric_.reducer == proto::Reducer::norm && where.is_none() &&
                         TensorReader::is_torch_tensor(value) &&
                         nb::cast<bool>(value.attr("is_sparse"));
  if (is_sparse) {
    if (const auto identity = wants_identities_ ? identity_of(value, {}) : std::nullopt)
      identities_.push_back(*identity);
    value = tensors_.hold(array_helper("sparse_values")(value));
    is_read = tensors_.read_quickly(value, viewed);
  }
  is_read = is_read || tensors_.read_through_helper(value, viewed, false);
  if (!is_sparse) recognize(value, viewed, is_read, piece.share);
  if (is_read || metric_.elementwise || !reduce_through_framework(value, weight, where, piece)) {
    if (!is_read) tensors_.read_through_helper(value, viewed, true);
    if (viewed.beyond_int64 && spec_of(metric_.reducer).exact) {
      throw InvalidData("the integer overflows int64; pass a float instead");
    }
    const auto view_of_option = [&](nb::handle option) -> const TensorView* {
      if (option.is_none()) return nullptr;
      Viewed& other = new_view();
      tensors_.read(option, other);
      return &other.view;
    };
    piece.operands = {&viewed.view, view_of_option(weight), view_of_option(where)};
    const std::int64_t count = viewed.view.shape.element_count().value_or(0);
    position_ += static_cast<std::uint64_t>(count);
    if (viewed.view.device == cpu) host_elements_ += count;
  }
  if (count_ > 0 || more_) {
    more().pieces.push_back(piece);
  } else {
    first_ = piece;
  }
  ++count_;
}

void PieceReader::recognize(nb::handle value, Viewed& viewed, bool is_read, proto::Share& share) {
  const bool is_torch = TensorReader::is_torch_tensor(value);
  Extent extent{};
  if (is_read) {
    extent = {viewed.view.data, viewed.view.shape.element_count().value_or(0)};
  } else if (is_torch) {
    extent = {PyLong_AsVoidPtr(value.attr("data_ptr")().ptr()),
              nb::cast<std::int64_t>(value.attr("numel")())};
  }
  const bool wants_share = share.layout == 0 && !metric_.replicas;
  const auto of_ddp = is_torch && (wants_share || wants_identities_)
                          ? tensors_.ddp().find(value, extent)
                          : std::nullopt;
  if (of_ddp && wants_share) share = of_ddp->share;
  if (!wants_identities_) return;
  if (of_ddp) return identities_.push_back(of_ddp->identity);
  const nb::handle storage = is_torch ? storage_of(value, viewed) : nb::handle();
  if (const auto identity = identity_of(storage.is_valid() ? storage : value, extent))
    identities_.push_back(*identity);
}

bool PieceReader::reduce_through_framework(nb::handle value, nb::handle weight, nb::handle where,
                                           client::Piece& piece) {
  const proto::ReducerSpec& spec = spec_of(metric_.reducer);
  const bool is_by_content =
      client::Measurement{.reducer = metric_.reducer, .replicas = metric_.replicas}.share_of(
          piece) == proto::by_content;
  const nb::object answer = helper(Helpers::framework_reduce, "reduce")(
      is_by_content ? "content" : name_in_python(spec.fold), spec.exact, value, weight, where,
      position_);
  if (answer.is_none()) return false;
  position_ += nb::cast<std::uint64_t>(answer[0]);
  proto::Partial& total = more().reduced.emplace_back();
  core::PrintedSquares printed;
  for (const nb::handle fields : answer[1]) {
    proto::Partial part = partial_from(spec.fold, nb::cast<nb::tuple>(fields));
    part.reducer = metric_.reducer;
    core::fold(total, std::move(part));
    if (!is_by_content) continue;
    core::fold(printed.print,
               {nb::cast<std::uint64_t>(fields[2]), nb::cast<std::uint32_t>(fields[3]),
                nb::cast<std::uint32_t>(fields[4])});
  }
  if (is_by_content) {
    printed.cell = std::get<proto::Cell>(total.state);
    total.state = proto::Contents(printed.cell.weight > 0 ? 1 : 0, printed.content());
  }
  piece.reduced = &total;
  return true;
}

Viewed& PieceReader::new_view() {
  for (std::optional<Viewed>& view : first_views_) {
    if (!view) return view.emplace();
  }
  return more().views.emplace_back();
}

PieceReader::More& PieceReader::more() {
  if (!more_) {
    more_ = std::make_unique<More>();
    if (count_ > 0) more_->pieces.push_back(first_);
  }
  return *more_;
}

}  // namespace gatherd::python
