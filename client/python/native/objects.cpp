#include "client/python/native/objects.h"

#include <fmt/format.h>
#include <nanobind/ndarray.h>

#include "base/overloaded.h"
#include "base/storage.h"
#include "client/cpp/collectives/operations.h"
#include "client/python/native/tensor_reader.h"

namespace gatherd::python {
namespace {

DType dtype_named(std::string_view name) {
  auto dtype = DType::boolean;
  while (dtype != DType::opaque && name_of(dtype) != name)
    dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  return dtype;
}

nb::object array_to_python(const Array& array) {
  const nb::capsule owner(new Bytes(array.data),
                          [](void* bytes) noexcept { delete static_cast<Bytes*>(bytes); });
  const nb::ndarray<nb::numpy, std::uint8_t> bytes(const_cast<char*>(array.data.data()),
                                                   {array.data.size()}, owner);
  nb::list shape;
  for (const std::int64_t extent : array.shape) shape.append(extent);
  const std::string_view type =
      array.dtype == DType::opaque ? array.opaque_type : name_of(array.dtype);
  return array_helper("restore")(static_cast<int>(array.kind), to_str(type), shape, bytes);
}

nb::list list_to_python(const List& items) {
  nb::list list;
  for (const Value& item : items) list.append(to_python(item));
  return list;
}

}  // namespace

Value ObjectReader::read(nb::handle object, std::size_t depth) {
  if (depth > limits::object_depth) {
    throw InvalidArgument(fmt::format("an object is nested more than {} deep, or contains itself",
                                      limits::object_depth));
  }
  PyObject* raw = object.ptr();
  if (raw == Py_None) return none;
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) return integer_of(object, "an int");
  if (PyList_Check(raw)) return read_items(object, depth);
  if (PyTuple_Check(raw)) return Tuple{read_items(object, depth)};
  if (PyDict_Check(raw)) {
    Dict dict;
    for (const nb::handle pair : nb::list(object.attr("items")())) {
      Value key = read(pair[0], depth + 1);
      dict.append(std::move(key), read(pair[1], depth + 1));
    }
    return dict;
  }
  // NumPy's float64, str_ and bytes_ derive from the built-in types, and must keep their own.
  if (!PyFloat_CheckExact(raw) && !PyUnicode_CheckExact(raw) && !PyBytes_CheckExact(raw)) {
    if (auto array = read_own_array(object)) return std::move(*array);
  }
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (PyUnicode_Check(raw)) return text_of(object, "a str");
  if (PyBytes_Check(raw)) {
    owners_.push_back(nb::borrow(object));
    return Bytes(nullptr,
                 {PyBytes_AS_STRING(raw), static_cast<std::size_t>(PyBytes_GET_SIZE(raw))});
  }
  throw UnsupportedType(
      fmt::format("cannot send an object of type {}: only None, bool, int, float, str, bytes, "
                  "list, tuple, dict, "
                  "NumPy arrays and PyTorch tensors can be sent, as nothing is pickled",
                  class_name(object)));
}

List ObjectReader::read_items(nb::handle sequence, std::size_t depth) {
  List items;
  for (const nb::handle item : sequence) items.push_back(read(item, depth + 1));
  return items;
}

std::optional<Array> ObjectReader::read_own_array(nb::handle object) {
  nb::object flat;
  try {
    flat = array_helper("flatten")(object);
  } catch (const nb::python_error& error) {
    rethrow_as_error(error);
  }
  if (flat.is_none()) return std::nullopt;
  const nb::object type = flat.attr("type");
  const nb::object bytes = owners_.emplace_back(flat.attr("data"));
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(bytes.ptr());
  Array array{.dtype = dtype_named(text_of(type, "a type")),
              .data = Bytes(nullptr, {static_cast<const char*>(buffer.buf),
                                      static_cast<std::size_t>(buffer.len)}),
              .kind = static_cast<ArrayKind>(nb::cast<int>(flat.attr("kind")))};
  for (const nb::handle extent : flat.attr("shape"))
    array.shape.push_back(nb::cast<std::int64_t>(extent));
  if (array.dtype == DType::opaque) {
    array.opaque_type = text_of(type, "a type");
    array.opaque_size = nb::cast<std::uint32_t>(flat.attr("item_size"));
  }
  return array;
}

Array ObjectReader::read_array(nb::handle object, const std::function<void()>& keep_waiting) {
  if (auto array = read_own_array(object)) return std::move(*array);
  TensorReader tensors;
  Viewed viewed;
  tensors.read(object, viewed);
  const Unlocked unlocked;
  Array array = client::copy_to_host(viewed.view, keep_waiting);
  if (array.shape.empty()) array.kind = ArrayKind::numpy_scalar;
  return array;
}

nb::object to_python(const Value& value) {
  return value.visit(Overloaded{
      [](None) -> nb::object { return nb::none(); },
      [](bool flag) -> nb::object { return nb::bool_(flag); },
      [](std::int64_t number) -> nb::object { return nb::int_(number); },
      [](double number) -> nb::object { return nb::float_(number); },
      [](const std::string& text) -> nb::object { return to_str(text); },
      [](const Bytes& bytes) -> nb::object { return nb::bytes(bytes.data(), bytes.size()); },
      [](const List& list) -> nb::object { return list_to_python(list); },
      [](const Tuple& tuple) -> nb::object { return nb::tuple(list_to_python(tuple.items)); },
      [](const Dict& dict) -> nb::object {
        nb::dict converted;
        for (const auto& [key, item] : dict) converted[to_python(key)] = to_python(item);
        return converted;
      },
      [](const Array& array) -> nb::object { return array_to_python(array); },
  });
}

}  // namespace gatherd::python
