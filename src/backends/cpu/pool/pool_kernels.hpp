#pragma once

// The SIMD kernels for Pool.

#include "backends/cpu/lane_types.hpp"
#include "backends/cpu/output_params.hpp"
#include "backends/taps.hpp"

namespace falconet::cpu {

/// A max or average pool with any window.
struct PoolJob {
  WindowTaps taps;
  CountedTaps counted;
  int64_t channels;
  int64_t input_size;
  ElementType x;
  float result_scale;
  ResultFormat format;
};

/// Computes the output pixels [begin, end). `offsets` is scratch memory with an entry for each tap.
using PoolFunction = void (*)(const PoolJob& job, const std::byte* x, std::byte* results,
                              int64_t begin, int64_t end, int64_t* offsets);

/// One output row of a max pool whose window is at most 3 x 3. A tap that lies in the padding, or
/// beyond a smaller window, repeats the nearest real tap, which leaves the maximum unchanged.
struct MaxRow {
  static constexpr int size = 3;

  std::array<const std::byte*, size> rows;
  std::byte* output;
  int64_t input_width;
  int64_t output_width;
  int64_t channels;
  ops::WindowAxis horizontal;
  OutputParams output_params;
};

using MaxRowFunction = void (*)(const MaxRow& row);

struct PoolKernels {
  /// `kind` must not be `arg_max`, `fits_lanes` must accept `dtype`, and integer sums must fit in
  /// int32.
  PoolFunction (*choose)(ops::Pooling kind, DType dtype);
  MaxRowFunction (*max_row)(DType dtype);
};

}  // namespace falconet::cpu
