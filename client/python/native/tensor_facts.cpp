#include "client/python/native/tensor_facts.h"

#include <unordered_set>

namespace gatherd::python {
namespace {

/// The numbers of elements of all DDP parameters, so that other tensors cost no call of Python.
struct DdpSizes {
  std::unordered_set<std::int64_t> sizes;
  bool are_known = false;
};

DdpSizes& ddp_sizes() {
  static auto& sizes = *new DdpSizes;
  return sizes;
}

/// A number that no other object gets, even at the same address.
std::optional<std::uint64_t> serial_number_of(nb::handle object) {
  // Python gives out one weak reference to an object for as long as somebody holds that.
  static auto& numbers = *new std::unordered_map<PyObject*, std::pair<nb::object, std::uint64_t>>;
  static std::size_t next_sweep = 1024;
  static std::uint64_t count = 0;
  if (numbers.size() >= next_sweep) {
    std::erase_if(numbers, [](const auto& entry) { return entry.second.first().is_none(); });
    next_sweep = 1024 + (2 * numbers.size());
  }
  const nb::object reference = nb::steal(PyWeakref_NewRef(object.ptr(), nullptr));
  if (reference.is_valid())
    return numbers.try_emplace(reference.ptr(), reference, ++count).first->second.second;
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

void DdpTensors::forget_sizes() { ddp_sizes().are_known = false; }

std::optional<DdpTensors::Found> DdpTensors::find(nb::handle tensor, Extent extent) {
  DdpSizes& all = ddp_sizes();
  if (!all.are_known) {
    const nb::object sizes = helper(Helpers::ddp, "sizes")();
    all.sizes.clear();
    for (const nb::handle size : sizes) all.sizes.insert(nb::cast<std::int64_t>(size));
    all.are_known = true;
  }
  if (!all.sizes.contains(extent.count)) return std::nullopt;
  const auto look_up = [&](nb::object& table, const char* name, const void* key) -> nb::handle {
    if (!table.is_valid()) table = helper(Helpers::ddp, name)(extent.count);
    return PyDict_GetItem(table.ptr(), nb::int_(reinterpret_cast<std::uintptr_t>(key)).ptr());
  };
  OfSize& tables = by_size_[extent.count];
  nb::handle found = look_up(tables.gradients_by_id, "gradients_by_id", tensor.ptr());
  if (!found.is_valid())
    found = look_up(tables.tensors_by_address, "tensors_by_address", extent.first);
  if (!found.is_valid()) return std::nullopt;
  proto::Reader in(
      {PyBytes_AS_STRING(found.ptr()), static_cast<std::size_t>(PyBytes_GET_SIZE(found.ptr()))});
  return Found{in.get<proto::Share>(), in.get<std::uint64_t>()};
}

std::optional<client::Rereading::Identity> identity_of(nb::handle owner, Extent extent) {
  const auto number = serial_number_of(owner);
  if (!number) return std::nullopt;
  const std::array<std::uint64_t, 3> words = {*number,
                                              reinterpret_cast<std::uintptr_t>(extent.first),
                                              static_cast<std::uint64_t>(extent.count)};
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(words.data()), sizeof(words)});
}

}  // namespace gatherd::python
