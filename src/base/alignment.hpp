#pragma once

#include <cstdint>

#include "falconet/tensor.hpp"

namespace falconet {

/// Returns the tensor itself if its data is aligned to its element size, and otherwise an aligned
/// copy. A view of the caller's memory may have any alignment.
inline Tensor aligned(const Tensor& tensor) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  return address % size_of(tensor.dtype()) == 0 ? tensor : tensor.clone();
}

}  // namespace falconet
