#pragma once

// The SIMD kernels for Scatter.

#include <cstddef>
#include <cstdint>

#include "ops/movement/indexing.hpp"

namespace falconet::cpu {

/// Some updates, to be combined in order with the rows of a result.
struct ScatterBatch {
  /// The row for each update. They are in range, and none is negative.
  const int64_t* rows;
  const std::byte* updates;
  int64_t count;
  std::byte* result;
  /// The distance from one row to the next, in the updates and in the result.
  int64_t row_bytes;
  /// How much of each row to combine.
  int64_t bytes;
  /// The updates of rows outside [first_row, end_row) are passed over.
  int64_t first_row;
  int64_t end_row;
};

using ScatterFunction = void (*)(const ScatterBatch& batch);

struct ScatterKernels {
  /// Returns null if there is no kernel for this type. `row_bytes` is the batches'.
  ScatterFunction (*choose)(ops::Combine combine, DType dtype, int64_t row_bytes);
};

}  // namespace falconet::cpu
