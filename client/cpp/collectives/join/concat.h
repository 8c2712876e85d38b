#pragma once

#include <span>
#include <string>

#include "gatherd/array.h"
#include "gatherd/error.h"

namespace gatherd::client {

/// What arrays must share to be joined on `axis`, such as "float32[*, 3]". NumPy strings of any
/// length are one type.
std::string joinable_type(const Array& array, std::size_t axis);

/// The array with the widest elements among those that have any, else the first that says more of
/// its type than an empty list does.
const Array& model_among(std::span<const Array> arrays);

/// Copies the elements of `from` that `bytes` holds to `out`, each padded to `item_size` as
/// NumPy's strings are. Returns the end of what it wrote.
char* copy_padded(const Array& from, std::string_view bytes, std::size_t item_size, char* out);

/// An array with no elements stands for any type. Throws `Mismatch` or `InvalidData`.
Array concatenate(std::span<const Array> arrays, const Ranks& ranks, std::int64_t axis);

}  // namespace gatherd::client
