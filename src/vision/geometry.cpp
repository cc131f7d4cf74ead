// The roundings here are those of the libraries that the models were trained with, since a pixel's
// difference in the input moves every result.

#include "vision/geometry.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "vision/messages.hpp"

namespace falconet::vision {
namespace {

/// The axes that an image input may have, likeliest first.
constexpr std::array<std::string_view, 6> input_axes{"NHWC", "NCHW", "HWC", "CHW", "NHW", "HW"};

/// RGB comes first, so [1, 3, 32, 1] is read as NCHW.
constexpr std::array<int64_t, 3> channel_counts{3, 1, 4};

constexpr double max_input_pixels = 500'000'000;

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

/// Rounds as Python's `round` does, but to at least 1.
int64_t nearest_size(double size) { return std::max<int64_t>(std::llrint(size), 1); }

/// Rounds down, unless the size falls short of a whole number only by an error of arithmetic.
int64_t truncated_size(double size) {
  return std::max<int64_t>(std::llrint(std::floor(size + 1e-6)), 1);
}

void size_by_edges(AxisPlacement& x, AxisPlacement& y, const Sizing& sizing) {
  AxisPlacement& shorter = x.frame < y.frame ? x : y;
  AxisPlacement& longer = x.frame < y.frame ? y : x;
  auto edge = static_cast<double>(sizing.shortest_edge);
  if (sizing.longest_edge > 0) {
    edge = std::min(edge, ratio(sizing.longest_edge * shorter.frame, longer.frame));
  }
  shorter.input = nearest_size(edge);
  const double other =
      edge * static_cast<double>(longer.frame) / static_cast<double>(shorter.frame);
  longer.input = shorter.input == shorter.frame ? longer.frame
                                                : std::max<int64_t>(static_cast<int64_t>(other), 1);
}

void letterbox(AxisPlacement& axis, double scale, int64_t stride) {
  axis.scaled = std::min(nearest_size(static_cast<double>(axis.frame) * scale), axis.input);
  if (stride > 0) axis.input = axis.scaled + (axis.input - axis.scaled) % stride;
  axis.offset = (axis.input - axis.scaled) / 2;
}

void crop(AxisPlacement& x, AxisPlacement& y, const Sizing& sizing) {
  for (AxisPlacement* axis : {&x, &y})
    axis->scaled = truncated_size(static_cast<double>(axis->input) / sizing.crop_fraction);
  const double scale = std::max(ratio(x.scaled, x.frame), ratio(y.scaled, y.frame));
  for (AxisPlacement* axis : {&x, &y}) {
    if (!sizing.stretches_before_crop)
      axis->scaled = truncated_size(static_cast<double>(axis->frame) * scale);
    const int64_t margins = axis->scaled - axis->input;
    axis->offset = sizing.rounds_crop ? -std::llrint(ratio(margins, 2)) : -(margins / 2);
  }
}

}  // namespace

std::optional<ImageShape> ImageShape::of(const Shape& shape, std::string_view axes) {
  if (shape.size() != axes.size()) return std::nullopt;
  const auto extent = [&](char axis) {
    return axes.find(axis) != axes.npos ? shape[axes.find(axis)] : 1;
  };
  return ImageShape{axes, extent('N'), extent('H'), extent('W'), extent('C')};
}

std::optional<ImageShape> ImageShape::of(const TensorInfo& input) {
  if (!input.shape || input.dtype == DType::complex64) return std::nullopt;
  for (const int64_t channels : channel_counts) {
    for (const std::string_view axes : input_axes) {
      const std::optional<ImageShape> image = of(*input.shape, axes);
      if (!image || image->channels != channels) continue;
      // [1, 784] and [?, 784] are batches of vectors, which a picture would be squashed into.
      if (axes.find('C') != axes.npos || image->height > 1) return image;
    }
  }
  // Hugging Face's exporter leaves even the channels open. Its models take RGB, channels first.
  std::optional<ImageShape> image = of(*input.shape, "NCHW");
  if (!image || image->channels >= 0 || input.name != "pixel_values") return std::nullopt;
  image->channels = 3;
  return image;
}

Shape ImageShape::shape() const {
  Shape extents;
  for (const char axis : axes) {
    extents.push_back(axis == 'N' ? batch : axis == 'H' ? height : axis == 'W' ? width : channels);
  }
  return extents;
}

Point Geometry::to_frame(Point in_input) const {
  const auto upright = [](const AxisPlacement& axis, double position) {
    return (position - static_cast<double>(axis.offset)) * static_cast<double>(axis.frame) /
           static_cast<double>(axis.scaled);
  };
  const double across = upright(x, in_input.x), down = upright(y, in_input.y);
  const auto width = static_cast<double>(x.frame), height = static_cast<double>(y.frame);
  switch (rotation) {
    case 90: return {down, width - across};
    case 180: return {width - across, height - down};
    case 270: return {height - down, across};
    default: return {across, down};
  }
}

Point Geometry::to_input(Point in_frame) const {
  const auto width = static_cast<double>(x.frame), height = static_cast<double>(y.frame);
  const Point upright = rotation == 90    ? Point{width - in_frame.y, in_frame.x}
                        : rotation == 180 ? Point{width - in_frame.x, height - in_frame.y}
                        : rotation == 270 ? Point{in_frame.y, height - in_frame.x}
                                          : in_frame;
  return {upright.x * ratio(x.scaled, x.frame) + static_cast<double>(x.offset),
          upright.y * ratio(y.scaled, y.frame) + static_cast<double>(y.offset)};
}

Box Geometry::to_frame(const Box& in_input) const {
  Point first = to_frame(Point{in_input.left, in_input.top});
  Point last = to_frame(Point{in_input.right, in_input.bottom});
  if (rotation == 180 || rotation == 270) std::swap(first.x, last.x);
  if (rotation == 90 || rotation == 180) std::swap(first.y, last.y);
  return {first.x, first.y, last.x, last.y};
}

Point Geometry::clipped(Point in_frame) const {
  return {std::clamp(in_frame.x, 0.0, static_cast<double>(frame_width())),
          std::clamp(in_frame.y, 0.0, static_cast<double>(frame_height()))};
}

Box Geometry::clipped(const Box& in_frame) const {
  const Point first = clipped(Point{in_frame.left, in_frame.top});
  const Point last = clipped(Point{in_frame.right, in_frame.bottom});
  return {first.x, first.y, last.x, last.y};
}

Geometry place_frame(const FrameLayout& layout, const ImageShape& input, Fit fit,
                     const Sizing& sizing) {
  Geometry geometry{.rotation = layout.rotation};
  AxisPlacement &x = geometry.x, &y = geometry.y;
  x.frame = static_cast<int64_t>(geometry.is_sideways() ? layout.height : layout.width);
  y.frame = static_cast<int64_t>(geometry.is_sideways() ? layout.width : layout.height);
  x.input = input.width >= 0 ? input.width : sizing.width > 0 ? sizing.width : x.frame;
  y.input = input.height >= 0 ? input.height : sizing.height > 0 ? sizing.height : y.frame;
  const bool is_open = input.width < 0 && input.height < 0;
  if (is_open && sizing.shortest_edge > 0) size_by_edges(x, y, sizing);
  const double pixels = static_cast<double>(x.input) * static_cast<double>(y.input);
  if (pixels == 0 || pixels > max_input_pixels) {
    refuse("can't resize a frame to {} x {}: an input has 1 to {} pixels", x.input, y.input,
           max_input_pixels);
  }
  x.scaled = x.input;
  y.scaled = y.input;
  if (fit == Fit::crop) crop(x, y, sizing);
  if (fit == Fit::letterbox) {
    const double scale = std::min(ratio(x.input, x.frame), ratio(y.input, y.frame));
    letterbox(x, scale, is_open ? sizing.stride : 0);
    letterbox(y, scale, is_open ? sizing.stride : 0);
  }
  return geometry;
}

}  // namespace falconet::vision
