#pragma once

// The SIMD kernels for Softmax and Normalise. A kernel for rows works along the last axis, and one
// for columns along an earlier axis.

#include "backends/cpu/lane_types.hpp"

namespace falconet::cpu {

/// The parameters of an 8-bit Softmax over rows. `table` holds the exponentials in fixed point,
/// indexed by an element's distance from its row's maximum.
struct TableSoftmax {
  int64_t length;
  std::vector<std::int32_t> table;
  /// float32(1 / output scale) * 2^-62
  float unit;
  ResultFormat format;
};

struct NormaliseJob {
  int64_t extent;
  int64_t inner;
  float epsilon;
  bool centred;
  /// The kernel for columns reads this many rows as one, so that short rows fill the vectors.
  int64_t fold = 1;
};

struct NormalisationKernels {
  void (*softmax_rows)(const float* x, float* y, int64_t rows, int64_t length, float beta);

  /// Works along the first axis of an [extent, stride] array, on its first `columns` columns.
  void (*softmax_columns)(const float* x, float* y, int64_t extent, int64_t stride, int64_t columns,
                          float beta);

  /// `entries` is scratch memory for one row, rounded up to 16 floats.
  using TableFunction = void (*)(const TableSoftmax& job, const std::byte* x, std::byte* y,
                                 int64_t rows, float* entries);
  TableFunction softmax_int8;
  TableFunction softmax_uint8;

  /// `scale` and `shift` are applied to the result, as in layer normalisation. Each is as long as
  /// a row. The shift may be null, and then so may the scale.
  void (*normalise_rows)(const NormaliseJob& job, const float* x, float* y, int64_t rows,
                         const float* scale, const float* shift);

  /// Works along the first axis of an [extent, inner] array. `scratch` must hold two folded rows,
  /// each rounded up to 16 floats.
  void (*normalise_columns)(const NormaliseJob& job, const float* x, float* y, float* scratch);
};

}  // namespace falconet::cpu
