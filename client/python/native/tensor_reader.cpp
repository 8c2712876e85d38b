#include "client/python/native/tensor_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <unordered_map>

#include "client/python/native/torch_tensor.h"
#include "core/reduce/element.h"

namespace gatherd::python {
namespace {

std::optional<DType> dtype_from(std::uint8_t code, std::size_t bits) {
  if (!std::has_single_bit(bits) || bits < 8 || bits > 64) return std::nullopt;
  const int doublings = std::countr_zero(bits / 8);
  const auto nth = [&](DType first) {
    return static_cast<DType>(static_cast<int>(first) + doublings);
  };
  if (code == dlpack::signed_int) return nth(DType::i8);
  if (code == dlpack::unsigned_int) return nth(DType::u8);
  if (code == dlpack::boolean && bits == 8) return DType::boolean;
  if (code == dlpack::float8_e4m3fn && bits == 8) return DType::f8_e4m3;
  if (code == dlpack::float8_e5m2 && bits == 8) return DType::f8_e5m2;
  if (code == dlpack::brain_float && bits == 16) return DType::bf16;
  if (code != dlpack::floating || bits == 8) return std::nullopt;
  if (bits == 16) return DType::f16;
  return bits == 32 ? DType::f32 : DType::f64;
}

/// For a format of the `struct` module, in this machine's byte order.
std::optional<DType> dtype_from(std::string_view format, std::size_t size) {
  if (format.size() == 2 && std::string_view("@=<").find(format[0]) != std::string_view::npos) {
    format.remove_prefix(1);
  }
  const auto is_among = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format[0]) != std::string_view::npos;
  };
  if (is_among("efd")) return dtype_from(dlpack::floating, 8 * size);
  if (is_among("bhilqn")) return dtype_from(dlpack::signed_int, 8 * size);
  if (is_among("BHILQN")) return dtype_from(dlpack::unsigned_int, 8 * size);
  return is_among("?") ? dtype_from(dlpack::boolean, 8 * size) : std::nullopt;
}

/// False for a type or a device that is not supported.
bool view_from(const dlpack::Tensor& tensor, TensorView& out) {
  const auto dtype = dtype_from(tensor.type_code, tensor.bits);
  const bool on_gpu =
      tensor.device_type == dlpack::cuda || tensor.device_type == dlpack::cuda_managed;
  const bool on_host = tensor.device_type == dlpack::cpu || tensor.device_type == dlpack::cuda_host;
  if (!dtype || tensor.lanes != 1 || !(on_gpu || on_host)) return false;
  out.data =
      tensor.data == nullptr ? nullptr : static_cast<const char*>(tensor.data) + tensor.byte_offset;
  out.dtype = *dtype;
  out.device = on_gpu ? cuda(tensor.device_index) : cpu;
  for (std::int32_t axis = 0; axis < tensor.dimensions; ++axis) {
    out.shape.push_back(tensor.shape[axis]);
    if (tensor.strides != nullptr) out.strides.push_back(tensor.strides[axis]);
  }
  return true;
}

const dlpack::ExchangeTable* table_in(nb::handle capsule) {
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* table =
      static_cast<const dlpack::ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (table != nullptr && table->major > 1) table = table->older;
  return table != nullptr && table->major == 1 && table->export_borrowed != nullptr ? table
                                                                                    : nullptr;
}

/// The ways to read a type's objects without running Python code.
struct FastPaths {
  const dlpack::ExchangeTable* table;
  bool buffer;
  /// Its table needs more checks than it makes itself.
  bool is_torch;
  bool has_torchs_own_table;
  bool has_parts;
};

const std::pair<PyObject* const, FastPaths>* last_type = nullptr;

[[gnu::noinline]] FastPaths look_up_fast_paths(nb::handle type) {
  constexpr std::size_t most_types = 256;
  static auto& known = *new std::unordered_map<PyObject*, FastPaths>;
  if (const auto found = known.find(type.ptr()); found != known.end()) {
    last_type = &*found;
    return found->second;
  }
  const FastPaths paths{table_in(array_helper("exchange_table")(type)),
                        array_helper("has_plain_buffer")(type).is(nb::handle(Py_True)),
                        array_helper("is_torch")(type).is(nb::handle(Py_True)),
                        array_helper("has_torchs_own_table")(type).is(nb::handle(Py_True)),
                        array_helper("has_parts")(type).is(nb::handle(Py_True))};
  // The type is kept alive, so that its address is never another's.
  if (known.size() < most_types) known.emplace(type.inc_ref().ptr(), paths);
  return paths;
}

FastPaths fast_paths_of(nb::handle type) {
  return last_type != nullptr && last_type->first == type.ptr() ? last_type->second
                                                                : look_up_fast_paths(type);
}

bool borrow_tensor(const FastPaths& paths, nb::handle object, dlpack::Tensor& out) {
  if (const auto own = paths.has_torchs_own_table ? TorchTensor::in(object) : std::nullopt)
    return own->describe(out);
  if (paths.table->export_borrowed(object.ptr(), &out) == 0) return true;
  PyErr_Clear();
  return false;
}

/// PyTorch can negate a view by a flag, which the table leaves out.
/// Asking costs more than reading a scalar, as it releases the GIL. Only a view can be negated, or
/// what came of the imaginary part of a complex tensor, which lies between multiples of its size.
bool is_negated(nb::handle tensor, const void* data, DType dtype) {
  if (const auto own = TorchTensor::in(tensor)) return own->is_negated();
  static PyObject* const base_name = PyUnicode_InternFromString("_base");
  static PyObject* const method_name = PyUnicode_InternFromString("is_neg");
  if (reinterpret_cast<std::uintptr_t>(data) % (2 * size_of(dtype)) == 0) {
    if (nb::steal(PyObject_GetAttr(tensor.ptr(), base_name)).ptr() == Py_None) return false;
    PyErr_Clear();
  }
  const nb::object answer = nb::steal(PyObject_CallMethodNoArgs(tensor.ptr(), method_name));
  PyErr_Clear();
  return answer.ptr() != Py_False;
}

std::optional<std::int64_t> integer_from(nb::handle object, PyObject* method_name) {
  const nb::object answer =
      nb::steal(object.is_valid() ? PyObject_CallMethodNoArgs(object.ptr(), method_name) : nullptr);
  const std::int64_t number = answer.is_valid() ? PyLong_AsLongLong(answer.ptr()) : -1;
  if (number >= 0) return number;
  PyErr_Clear();
  return std::nullopt;
}

/// A tensor whose storage was freed, as FSDP's are, or that never had any, is exported with its
/// offset for an address. No offset is as large as the addresses that most systems hand out, so
/// there a single element is spared the question.
bool has_memory_for_element(nb::handle tensor, const void* data, DType dtype) {
  static PyObject* const offset_name = PyUnicode_InternFromString("storage_offset");
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (address >= std::uintptr_t{1} << 40U) return true;
  const auto offset = integer_from(tensor, offset_name);
  return offset && static_cast<std::uintptr_t>(*offset) * size_of(dtype) < address;
}

bool lies_in_its_storage(nb::handle tensor, Viewed& viewed) {
  const TensorView& view = viewed.view;
  static PyObject* const start_name = PyUnicode_InternFromString("data_ptr");
  static PyObject* const size_name = PyUnicode_InternFromString("nbytes");
  const std::int64_t count = view.shape.element_count().value_or(0);
  if (count <= 1) return count == 0 || has_memory_for_element(tensor, view.data, view.dtype);
  std::int64_t span = view.strides.empty() ? count : 1;
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis)
    span += (view.shape[axis] - 1) * view.strides[axis];
  const nb::handle storage = storage_of(tensor, viewed);
  const auto start = integer_from(storage, start_name);
  const auto size = start ? integer_from(storage, size_name) : std::nullopt;
  const auto first = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(view.data));
  return start && size && *start != 0 &&
         first + (span * static_cast<std::int64_t>(size_of(view.dtype))) <= *start + *size;
}

void* pointer_from(nb::handle number) {
  void* pointer = PyLong_AsVoidPtr(number.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return pointer;
}

Shape shape_from(nb::handle extents) {
  Shape shape;
  for (const nb::handle extent : extents) shape.push_back(integer_of(extent, "an extent"));
  return shape;
}

}  // namespace

nb::handle storage_of(nb::handle tensor, Viewed& viewed) {
  static PyObject* const method_name = PyUnicode_InternFromString("untyped_storage");
  if (!viewed.storage.is_valid())
    viewed.storage = nb::steal(PyObject_CallMethodNoArgs(tensor.ptr(), method_name));
  if (!viewed.storage.is_valid()) PyErr_Clear();
  return viewed.storage;
}

std::string shim_problem(int device) {
  try {
    tensor::gpu::queue_for(device);
    return {};
  } catch (const tensor::gpu::Unavailable& error) {
    return error.what();
  }
}

bool TensorReader::is_of_the_last_tensors_type(nb::handle object) {
  return last_type != nullptr && last_type->first == object.type().ptr() &&
         last_type->second.table != nullptr;
}

bool TensorReader::is_plain_tensor(nb::handle object) {
  return fast_paths_of(object.type()).table != nullptr;
}

bool TensorReader::is_torch_tensor(nb::handle object) {
  return fast_paths_of(object.type()).is_torch;
}

bool TensorReader::has_parts(nb::handle object) {
  return !object.is_none() && !PyFloat_Check(object.ptr()) && !PyLong_Check(object.ptr()) &&
         fast_paths_of(object.type()).has_parts;
}

bool TensorReader::read_quickly(nb::handle object, Viewed& out) {
  if (read_number(object, out)) return true;
  const FastPaths paths = fast_paths_of(object.type());
  TensorView& view = out.view;
  if (paths.table != nullptr && read_through_table(*paths.table, object, view)) {
    if (view.device != cpu) hold(nb::borrow(object));
    if (!paths.is_torch) return true;
    if (lies_in_its_storage(object, out) && !is_negated(object, view.data, view.dtype)) {
      if (view.device != cpu) guard_against_reuse(object, out);
      return true;
    }
    view = {};
  }
  return paths.buffer && read_buffer(object, view);
}

void TensorReader::read(nb::handle object, Viewed& out) {
  try {
    if (!read_quickly(object, out)) read_through_helper(object, out, true);
  } catch (const nb::python_error& error) {
    rethrow_as_error(error);
  }
}

// PyTorch hands freed memory at once to the stream that allocated it, which may not be the one that
// our kernel runs on. `record_stream` prevents that and keeps no memory from the next step, but it
// is slow for a scalar, and does nothing for memory that is not the allocator's, as a storage that
// cannot be resized is not. Those are held instead.
void TensorReader::guard_against_reuse(nb::handle tensor, Viewed& viewed) {
  const TensorView& view = viewed.view;
  const nb::handle storage = storage_of(tensor, viewed);
  if (!storage.is_valid()) throw UnsupportedType("the tensor has no storage");
  if (!view.shape.empty() && storage.attr("resizable")().is(nb::handle(Py_True))) {
    if (std::exchange(device_of_stream_, -1) != view.device.index)
      torch_stream_ = array_helper("stream_to_record")(tensor);
    device_of_stream_ = view.device.index;
    if (!torch_stream_.is_none()) {
      tensor.attr("record_stream")(torch_stream_);
      return;
    }
  }
  device_owners_.push_back(nb::borrow(storage));
}

std::optional<double> TensorReader::read_host_float(nb::handle object) try {
  if (!is_of_the_last_tensors_type(object) &&
      (PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr())))
    return std::nullopt;
  const FastPaths paths = fast_paths_of(object.type());
  if (paths.table == nullptr) return std::nullopt;
  dlpack::Tensor tensor{};
  if (!borrow_tensor(paths, object, tensor)) return std::nullopt;
  if (tensor.device_type != dlpack::cpu || tensor.dimensions != 0 || tensor.lanes != 1 ||
      tensor.data == nullptr || tensor.type_code != dlpack::floating ||
      (tensor.bits != 32 && tensor.bits != 64))
    return std::nullopt;
  const DType real = tensor.bits == 32 ? DType::f32 : DType::f64;
  const char* element = static_cast<const char*>(tensor.data) + tensor.byte_offset;
  if (paths.is_torch &&
      (!has_memory_for_element(object, element, real) || is_negated(object, element, real)))
    return std::nullopt;
  return real == DType::f32 ? core::load<float>(element) : core::load<double>(element);
} catch (const nb::python_error&) {
  return std::nullopt;
}

bool TensorReader::read_number(nb::handle object, Viewed& out) {
  PyObject* raw = object.ptr();
  if (PyFloat_Check(raw)) {
    out.view.dtype = DType::f64;
    out.number = std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(raw));
  } else if (PyBool_Check(raw)) {
    out.view.dtype = DType::boolean;
    out.number = raw == Py_True ? 1 : 0;
  } else if (PyLong_Check(raw)) {
    int overflow = 0;
    out.view.dtype = DType::i64;
    out.number = static_cast<std::uint64_t>(PyLong_AsLongLongAndOverflow(raw, &overflow));
    if (overflow != 0) {
      out.view.dtype = DType::f64;
      out.number = std::bit_cast<std::uint64_t>(PyLong_AsDouble(raw));
      out.beyond_int64 = true;
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
    }
  } else {
    return false;
  }
  out.view.data = &out.number;
  return true;
}

bool TensorReader::read_through_table(const dlpack::ExchangeTable& table, nb::handle object,
                                      TensorView& out) {
  dlpack::Tensor tensor{};
  bool usable = table.export_borrowed(object.ptr(), &tensor) == 0 && view_from(tensor, out);
  if (usable && out.device != cpu) {
    usable = shim_problem(out.device.index).empty() &&
             table.current_stream(tensor.device_type, tensor.device_index, &out.stream) == 0;
  }
  if (usable) return true;
  PyErr_Clear();
  out = {};
  return false;
}

bool TensorReader::read_buffer(nb::handle object, TensorView& out) {
  nb::object owner = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!owner.is_valid()) {
    PyErr_Clear();
    return false;
  }
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(owner.ptr());
  const auto dtype = dtype_from(buffer.format, static_cast<std::size_t>(buffer.itemsize));
  if (!dtype || buffer.suboffsets != nullptr) return false;
  TensorView view{.data = buffer.buf, .dtype = *dtype};
  for (int axis = 0; axis < buffer.ndim; ++axis) {
    if (buffer.strides[axis] % buffer.itemsize != 0) return false;
    view.shape.push_back(buffer.shape[axis]);
    view.strides.push_back(buffer.strides[axis] / buffer.itemsize);
  }
  out = view;
  host_owners_.push_back(std::move(owner));
  return true;
}

void TensorReader::read_capsule(nb::handle capsule, TensorView& out) {
  // The capsule stays unconsumed, so that its own destructor frees the tensor.
  const dlpack::Tensor* tensor = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto* versioned = static_cast<const dlpack::VersionedTensor*>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (versioned->major == 1) tensor = &versioned->tensor;
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    tensor = static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  }
  if (tensor == nullptr) throw UnsupportedType("its __dlpack__ returns no tensor of DLPack 1");
  if (!view_from(*tensor, out)) {
    throw UnsupportedType(fmt::format(
        "its elements (DLPack type {}, {} bits) are not real numbers of a supported type",
        tensor->type_code, tensor->bits));
  }
}

bool TensorReader::read_through_helper(nb::handle object, Viewed& out, bool may_copy) {
  const nb::object exported = array_helper("export")(object, may_copy);
  if (exported.is_none()) return false;
  const nb::object source = exported.attr("source");
  TensorView& view = out.view;
  if (PyCapsule_CheckExact(source.ptr())) {
    read_capsule(source, view);
  } else if (PyTuple_CheckExact(source.ptr())) {
    const auto dtype = dtype_from(text_of(source[1], "a type"),
                                  static_cast<std::size_t>(integer_of(source[2], "a size")));
    if (!dtype) throw UnsupportedType("its elements are not of a supported type");
    view = {pointer_from(source[0]), *dtype, shape_from(source[3]), shape_from(source[4]),
            cuda(static_cast<int>(integer_of(source[5], "a device")))};
  } else if (!read_buffer(source, view)) {
    throw UnsupportedType(fmt::format("{} is not a number or a tensor", class_name(object)));
  }
  view.stream = pointer_from(exported.attr("stream"));
  host_owners_.push_back(source);
  if (nb::object owner = exported.attr("device_owner"); !owner.is_none()) {
    device_owners_.push_back(std::move(owner));
  }
  return true;
}

void TensorReader::keep_device_memory_for(const client::DeviceCalls& calls) {
  struct Kept {
    client::DeviceCalls calls;
    std::vector<nb::object> owners;
  };
  static auto& kept = *new std::deque<Kept>;
  const auto is_ready = [](const auto& call) { return call->ready(); };
  while (!kept.empty() && std::ranges::all_of(kept.front().calls, is_ready)) {
    // Dropping an owner can run any Python code, so the queue is in order before that.
    const Kept done = std::move(kept.front());
    kept.pop_front();
  }
  if (!device_owners_.empty()) kept.push_back({calls, std::move(device_owners_)});
}

}  // namespace gatherd::python
