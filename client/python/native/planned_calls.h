#pragma once

#include "client/cpp/values/capture.h"
#include "client/python/native/python.h"

/// Trainers send the same keys in every step. A dict of plain numbers gets a plan the first time,
/// and after that only its numbers are read. All of this needs the GIL.
namespace gatherd::python {

/// Null unless the dict has a plan's keys and only plain numbers, which are then in `numbers`.
std::shared_ptr<client::CallPlan> read_by_plan(nb::handle metrics, std::vector<double>& numbers);

/// For a dict of which `capture` has every value, each by `add_number`, and nothing else.
void make_plan(nb::handle metrics, client::Capture& capture);

/// The result of a `reduce`.
nb::object dict_of(const proto::NamedReals& reals);

}  // namespace gatherd::python
