#pragma once

// The tables by which ReadFrame resamples one axis of the upright frame. Each has a row of taps for
// every pixel of the input that shows the frame.
//
// A quantised model's scores change if a single pixel does, so `linear` and `bicubic` follow the
// arithmetic of OpenCV and of stb_image_resize, down to the order of the float32 operations.

#include "ops/linear/resize.hpp"
#include "vision/geometry.hpp"

namespace falconet::vision {

/// Two taps, whose weights are multiples of ReadFrame's fixed-point unit. Beyond the edge, OpenCV
/// moves a column's position inside, but gives a row's two taps one source.
ops::ResizeAxis linear_table(const AxisPlacement& axis, bool is_columns);

/// Pillow's tent filter, which drops the taps beyond the edge.
ops::ResizeAxis bilinear_table(const AxisPlacement& axis);

/// The Catmull-Rom filter, for which the edge is repeated.
ops::ResizeAxis bicubic_table(const AxisPlacement& axis);

}  // namespace falconet::vision
