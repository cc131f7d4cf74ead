#pragma once

// The SIMD kernels for GridSample and RoiAlign, on channels-last float32 images.

#include <array>
#include <cstdint>
#include <span>

#include "ops/sampling/grid_sample.hpp"

namespace falconet::cpu {

constexpr int max_sampled_axes = 3;
/// Below this extent, float32 holds every position and half position in two lengths of an axis.
constexpr int64_t max_sampled_extent = 1 << 20;

/// Some consecutive points of a GridSample, all in one image.
struct SampledPoints {
  ops::SampleFilter filter;
  ops::SamplePadding padding;
  int axes;
  std::array<int32_t, max_sampled_axes> extents;
  int32_t channels;
  /// The image's elements. int32 must hold their number.
  const float* image;
  int64_t image_size;
  std::array<const float*, max_sampled_axes> coordinates;
  float* results;
  int64_t count;
};

/// A row or column that a bin of RoiAlign reads.
struct BinTap {
  /// Its distance from the start of the image, in elements. If it is negative, the tap reads zeros.
  int64_t offset;
  float weight;
};

/// One bin, which reads the pixel at each pair of a row and a column, times both their weights.
struct SampledBin {
  const float* image;
  std::span<const BinTap> rows;
  std::span<const BinTap> columns;
  int64_t channels;
  float* result;
};

struct SamplingKernels {
  void (*sample_points)(const SampledPoints& points);

  /// These take the sum and the maximum of the weighted pixels.
  void (*sum_bin)(const SampledBin& bin);
  void (*max_bin)(const SampledBin& bin);
};

}  // namespace falconet::cpu
