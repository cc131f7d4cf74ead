#pragma once

// The SIMD kernels for a Resize that interpolates.

#include "backends/cpu/lane_types.hpp"

namespace falconet::cpu {

/// The filter for one axis. Each of the `extent` output positions is a weighted sum of `taps`
/// inputs, whose `offsets` count elements.
struct ResizeFilter {
  int64_t taps = 1;
  int64_t extent = 1;
  std::vector<std::int32_t> offsets{0};
  std::vector<float> weights{1};
};

/// The padding, in elements, that must follow a row of floats and the tables of `single_elements`.
constexpr int64_t resize_slack = 16;

/// Computes one float32 `row` of `length` elements, as the weighted sum of `taps` rows of `image`.
using VerticalFilterFunction = void (*)(const std::byte* image, const std::int32_t* offsets,
                                        const float* weights, int64_t taps, int64_t length,
                                        float* row);

/// Resamples such a row horizontally, and stores it. Each pixel has `channels` elements.
using HorizontalFilterFunction = void (*)(const float* row, const ResizeFilter& columns,
                                          int64_t channels, const ResultFormat& format,
                                          std::byte* results);

/// Each member returns a kernel. `fits_lanes` must accept the type.
struct ResizeKernels {
  VerticalFilterFunction (*rows)(DType source);
  HorizontalFilterFunction (*pixels)(DType result, int64_t taps);
  /// This kernel is for pixels with too few channels to fill a vector. It gathers single elements,
  /// so its filter has an entry for each element, and is laid out as [taps, extent].
  HorizontalFilterFunction (*single_elements)(DType result);
};

}  // namespace falconet::cpu
