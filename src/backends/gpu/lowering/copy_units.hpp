#pragma once

#include "ir/type.hpp"

namespace falconet::gpu {

/// Some kernels move bits without interpreting them. They treat each element as `count` integers of
/// type `dtype`, so that three programs serve every element type.
struct CopyUnits {
  explicit CopyUnits(DType element)
      : dtype(size_of(element) == 1   ? DType::uint8
              : size_of(element) == 2 ? DType::uint16
                                      : DType::int32),
        count(static_cast<int64_t>(size_of(element) / size_of(dtype))) {}

  DType dtype;
  int64_t count;
};

}  // namespace falconet::gpu
