#pragma once

#include "backends/cpu/lanes.hpp"

namespace falconet::cpu {

/// The 8-bit Softmax of rows.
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
  /// For columns: how many rows are read as one, so that short ones fill the vectors.
  int64_t fold = 1;
};

/// Functions of rows take `rows` consecutive ones.
struct NormalisationKernels {
  void (*softmax_rows)(const float* x, float* y, int64_t rows, int64_t length, float beta);

  /// Along the first axis of [extent, stride], for the first `columns`.
  void (*softmax_columns)(const float* x, float* y, int64_t extent, int64_t stride, int64_t columns,
                          float beta);

  /// For int8 and uint8. `entries` has room for a row rounded up to 16.
  using TableFunction = void (*)(const TableSoftmax& job, const std::byte* x, std::byte* y,
                                 int64_t rows, float* entries);
  TableFunction softmax_int8;
  TableFunction softmax_uint8;

  /// `scale` and `shift` have an element for each of a row's, or are both null.
  void (*normalise_rows)(const NormaliseJob& job, const float* x, float* y, int64_t rows,
                         const float* scale, const float* shift);

  /// Along the first axis of [extent, inner]. `scratch` has room for two folded rows, each rounded
  /// up to 16.
  void (*normalise_columns)(const NormaliseJob& job, const float* x, float* y, float* scratch);
};

}  // namespace falconet::cpu
