#pragma once

// The SIMD kernels for Reduce.

#include "backends/cpu/lane_types.hpp"
#include "backends/cpu/tuning.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::cpu {

/// A reduction of the middle axis of `shape`. Each total becomes (total + offset) * multiplier,
/// stored in `format`.
struct ReduceJob {
  AxisView shape;
  ResultFormat format;
  std::int32_t offset = 0;
  float multiplier = 1;
  /// True for arg-max, and false for arg-min.
  bool largest = true;
};

/// Computes the units [begin, end). A unit is a strip of `tuning::reduce_strip_columns` results
/// along the inner axis, or one result if that axis has extent 1.
using ReduceFunction = void (*)(const ReduceJob& job, const std::byte* x, std::byte* results,
                                int64_t begin, int64_t end);

struct ReduceKernels {
  /// `kind` must not be `product`, `fits_lanes` must accept `dtype`, and integer sums must fit in
  /// int32.
  ReduceFunction (*choose)(ops::Reduction kind, DType dtype, bool is_innermost);
};

}  // namespace falconet::cpu
