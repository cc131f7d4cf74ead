#pragma once

#include "backends/cpu/lanes.hpp"
#include "backends/cpu/product_kernels.hpp"
#include "backends/taps.hpp"

namespace falconet::cpu {

/// Reduces the middle axis. Each total becomes (total + offset) * multiplier, in `format`.
struct ReduceJob {
  Along shape;
  ResultFormat format;
  std::int32_t offset = 0;
  float multiplier = 1;
  /// For an arg-reduction.
  bool largest = true;
};

/// Results are computed in strips of this many along the inner axis.
constexpr int64_t reduce_strip = 64;

/// Computes the strips [begin, end), or those results if the inner extent is 1.
using ReduceFunction = void (*)(const ReduceJob& job, const std::byte* x, std::byte* results,
                                int64_t begin, int64_t end);

struct PoolJob {
  WindowTaps taps;
  CountedTaps counted;
  int64_t channels;
  int64_t input_size;
  ElementType x;
  float result_scale;
  ResultFormat format;
};

/// Computes the output pixels [begin, end). `offsets` has room for a number for each tap.
using PoolFunction = void (*)(const PoolJob& job, const std::byte* x, std::byte* results,
                              int64_t begin, int64_t end, int64_t* offsets);

/// One output row of a small max pool. A tap in the padding, or beyond a smaller window, repeats
/// the nearest one that isn't, which leaves the maximum as it is.
struct MaxRow {
  static constexpr int size = 3;

  std::array<const std::byte*, size> rows;
  std::byte* output;
  int64_t input_width;
  int64_t output_width;
  int64_t channels;
  ops::WindowAxis horizontal;
  Finish finish;
};

using MaxRowFunction = void (*)(const MaxRow& row);

/// Each takes a DType that `fits_lanes`. Sums of integers must fit int32.
struct ReduceKernels {
  /// Not for a product.
  ReduceFunction (*choose)(ops::Reduction kind, DType dtype, bool is_innermost);
};

struct PoolKernels {
  /// Not for `arg_max`.
  PoolFunction (*choose)(ops::Pooling kind, DType dtype);
  MaxRowFunction (*max_row)(DType dtype);
};

}  // namespace falconet::cpu
