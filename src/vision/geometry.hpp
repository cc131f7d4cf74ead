#pragma once

// Where a frame lies in a model's input, and the way back from that input to the frame.

#include "falconet/vision.hpp"

namespace falconet::vision {

/// A tensor's shape, read as that of a batch of images. An axis that it lacks has the extent 1.
struct ImageShape {
  /// A letter for each axis, such as "NHWC".
  std::string_view axes;
  int64_t batch = 1, height = 1, width = 1, channels = 1;

  /// Returns nothing if the shape has another rank.
  static std::optional<ImageShape> of(const Shape& shape, std::string_view axes);
  /// Tells an input's layout by where it has 3, 1 or 4 channels. Open extents stay -1.
  static std::optional<ImageShape> of(const TensorInfo& input);

  bool is_channels_first() const { return axes.ends_with("CHW"); }
  /// The distance in elements between neighbouring pixels, and between a pixel's channels.
  int64_t pixel_step() const { return is_channels_first() ? 1 : channels; }
  int64_t channel_step() const { return is_channels_first() ? height * width : 1; }
  Shape shape() const;
};

/// The rules by which a frame's size gives the input's, and the part that a crop keeps. A size of 0
/// isn't given.
struct Sizing {
  /// For dimensions that the input leaves open.
  int64_t width = 0, height = 0;
  /// If both are open, a letterbox is cut to the least multiple of this that holds the picture.
  int64_t stride = 0;
  /// Failing a size, the frame keeps its aspect ratio, and is scaled to these.
  int64_t shortest_edge = 0, longest_edge = 0;

  /// The share of the resized picture's shorter side that a crop keeps.
  double crop_fraction = 1;
  bool stretches_before_crop = false;
  /// Whether an odd margin is halved with ties to even, as torchvision does, or rounded down.
  bool rounds_crop = false;
};

struct Point {
  double x = 0, y = 0;
};

/// One axis of the upright frame, whose `frame` pixels are scaled to `scaled` pixels. Those start
/// at `offset` among the `input` pixels of the model's input. A crop's offset is negative.
struct AxisPlacement {
  int64_t frame = 1, scaled = 1, offset = 0, input = 1;

  /// The input's pixels that show the frame, rather than padding.
  int64_t first_shown() const { return std::max<int64_t>(offset, 0); }
  int64_t end_of_shown() const { return std::min(offset + scaled, input); }
};

/// Positions count from a picture's edge, so the first pixel's centre is at 0.5.
struct Geometry {
  AxisPlacement x, y;
  int rotation = 0;

  /// The size of the frame as it is stored.
  int64_t frame_width() const { return is_sideways() ? y.frame : x.frame; }
  int64_t frame_height() const { return is_sideways() ? x.frame : y.frame; }
  bool is_sideways() const { return rotation % 180 != 0; }

  /// These convert between the input's pixels and those of the frame as it is stored.
  Point to_frame(Point in_input) const;
  Box to_frame(const Box& in_input) const;
  Point to_input(Point in_frame) const;

  Point clipped(Point in_frame) const;
  Box clipped(const Box& in_frame) const;
};

/// Throws Error if the input would be empty or enormous.
Geometry place_frame(const FrameLayout& layout, const ImageShape& input, Fit fit,
                     const Sizing& sizing);

}  // namespace falconet::vision
