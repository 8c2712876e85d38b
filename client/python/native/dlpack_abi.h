#pragma once

#include <cstdint>

/// The layouts of DLPack 1.3 that a reader of tensors needs. The header that distributions ship is
/// too old for the exchange table.
namespace gatherd::python::dlpack {

enum DeviceType : std::uint8_t { cpu = 1, cuda = 2, cuda_host = 3, cuda_managed = 13 };
enum TypeCode : std::uint8_t {
  signed_int = 0,
  unsigned_int = 1,
  floating = 2,
  brain_float = 4,
  boolean = 6,
  float8_e4m3fn = 10,
  float8_e5m2 = 12
};

struct Tensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_index;
  std::int32_t dimensions;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  /// In elements. May be null for a dense tensor.
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

/// In a capsule named "dltensor_versioned". One named "dltensor" begins with the tensor itself.
struct VersionedTensor {
  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void* deleter;
  std::uint64_t flags;
  Tensor tensor;
};

/// In the capsule `__dlpack_c_exchange_api__` of a tensor's type. Its functions return 0, or set a
/// Python exception.
struct ExchangeTable {
  std::uint32_t major;
  std::uint32_t minor;
  const ExchangeTable* older;
  void* allocate;
  void* export_owned;
  void* import_owned;
  /// May be null.
  int (*export_borrowed)(void* object, Tensor* out);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** out);
};

}  // namespace gatherd::python::dlpack
