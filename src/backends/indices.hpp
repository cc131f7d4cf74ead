#pragma once

// The bounds check that the host's Gather and Scatter kernels share.

#include "base/error.hpp"
#include "base/sizes.hpp"

namespace falconet {

/// Reads element `at` of int32 or int64 `indices` as a position in [0, extent). A negative index
/// counts from the end. Throws if the index is out of range.
inline int64_t checked_index(const std::byte* indices, DType dtype, int64_t at, int64_t extent) {
  const int64_t index = dtype == DType::int32 ? reinterpret_cast<const std::int32_t*>(indices)[at]
                                              : reinterpret_cast<const int64_t*>(indices)[at];
  if (index < -extent || index >= extent) {
    fail(Error::Kind::invalid_argument, "the index {} is out of range for an axis of extent {}",
         index, extent);
  }
  return index < 0 ? index + extent : index;
}

}  // namespace falconet
