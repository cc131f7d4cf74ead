#pragma once

// NumPy's indexing, as TensorFlow's StridedSlice describes it.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Bit i of each mask describes entry i of the begins, ends and steps.
struct SliceMasks {
  uint32_t begin = 0;
  uint32_t end = 0;
  uint32_t ellipsis = 0;
  uint32_t new_axis = 0;
  uint32_t shrink_axis = 0;
  /// Whether an end counts from its begin.
  bool ends_are_offsets = false;
};

Value strided_slice(Value x, const SymShape& begins, const SymShape& ends, const SymShape& steps,
                    const SliceMasks& masks);

}  // namespace falconet::ops
