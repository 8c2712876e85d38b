#include "core/reduce/form.h"

namespace gatherd::core {

Form::Form(const Partial& value)
    : reducer_(value.reducer),
      domain_(value.domain),
      has_data_(has_data(value)),
      then_(value.then),
      omitted_(value.omitted),
      replicas_(value.replicas),
      share_(value.share),
      q_(value.q) {
  share_.shard = 0;
  if (const auto* grid = std::get_if<proto::Grid>(&value.state)) extents_ = grid->extents;
}

Partial Form::example() const {
  Partial value{reducer_, domain_,  replicas_, empty_state(spec_of(reducer_).fold),
                then_,    omitted_, q_,        share_};
  if (extents_) {
    auto& grid = value.state.emplace<proto::Grid>(proto::Grid{*extents_, {}});
    grid.cells.resize(static_cast<std::size_t>(grid.shape().element_count().value_or(0)));
  }
  if (!has_data_) return value;
  if (auto* moments = std::get_if<Moments>(&value.state)) {
    moments->count = 1;
  } else if (auto* sketch = std::get_if<proto::Sketch>(&value.state)) {
    sketch->entries = {{proto::Sketch::bin_of_zero, 1}};
  } else {
    cells_of(value).front().weight = 1;
  }
  return value;
}

}  // namespace gatherd::core
