#pragma once

#include "backends/cpu/lanes.hpp"

namespace falconet::cpu {

/// A ResizeAxis with a weight for every tap, and its sources as offsets in elements.
struct Blend {
  int64_t taps = 1;
  int64_t extent = 1;
  std::vector<std::int32_t> offsets{0};
  std::vector<float> weights{1};
};

/// The room that a row of floats, and the tables of `single_elements`, need after their end.
constexpr int64_t resize_slack = 16;

/// Sums `taps` rows of `length` elements, each from its offset in `image`, into float32.
using RowBlender = void (*)(const std::byte* image, const std::int32_t* offsets,
                            const float* weights, int64_t taps, int64_t length, float* row);

/// Resamples a row of pixels that have `channels` each.
using ColumnBlender = void (*)(const float* row, const Blend& columns, int64_t channels,
                               const ResultFormat& format, std::byte* results);

/// Each takes a DType that `fits_lanes`.
struct ResizeKernels {
  RowBlender (*rows)(DType source);
  ColumnBlender (*pixels)(DType result, int64_t taps);
  /// For pixels too narrow to fill a vector. Its tables are [taps, extent], and count elements.
  ColumnBlender (*single_elements)(DType result);
};

}  // namespace falconet::cpu
