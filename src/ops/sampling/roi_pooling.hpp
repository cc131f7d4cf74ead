#pragma once

// Ops that pool each region of interest in a batch of images into a fixed grid of bins.
//
// Their inputs are the float images x [batch, height, width, channels], the regions' corners
// [regions, 4] as (left, top, right, bottom) in pixels and of x's DType, and the index [regions] of
// each region's image. The result is [regions, bin rows, bin columns, channels].

#include <array>

#include "ir/graph.hpp"

namespace falconet::ops {

/// Samples each bin on an even grid, with bilinear interpolation, and takes the mean of the
/// samples. A sample more than a pixel outside the image is zero. The indices are int64, and a
/// region whose index is out of range reads an image of zeros.
struct RoiAlign final : Op {
  /// The rows and columns of bins.
  std::array<int64_t, 2> bins{1, 1};
  /// The samples along each side of a bin. 0 means one for each pixel, rounded up.
  int64_t sampling_ratio = 0;
  /// The most samples that any bin takes, down and across. `roi_align` sets them.
  std::array<SymInt, 2> most_samples{1, 1};
  /// Whether a region counts as at least one pixel high and wide.
  bool widens_small_regions = false;
  /// Whether a bin is, instead of the mean, the largest of its samples' pixels times their weights.
  bool is_max = false;

  std::string_view name() const override { return "RoiAlign"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// These take indices of any integer type, and an index that is out of range stops the run. Without
/// a sampling ratio the regions decide how many samples a bin needs, so these end a stage.
Value roi_align(Value x, Value corners, Value images, RoiAlign op);
/// Each bin is the maximum of a range of whole pixels.
Value max_roi_pool(Value x, Value corners, Value images, std::array<int64_t, 2> bins);

}  // namespace falconet::ops
