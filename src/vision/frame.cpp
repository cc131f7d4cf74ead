#include "vision/frame.hpp"

#include <cmath>
#include <utility>

#include "base/sizes.hpp"
#include "vision/messages.hpp"

namespace falconet::vision {
namespace {

using Packing = ops::FramePlanes::Packing;

// These keep every product of a frame's numbers within 64 bits.
constexpr size_t max_frame_side = 1 << 29;
constexpr uint64_t max_frame_stride = uint64_t{1} << 32;
constexpr uint64_t max_chroma_offset = uint64_t{1} << 61;

/// "a 1920 x 1080 nv12 frame"
std::string frame_text(const FrameLayout& layout) {
  return text("a {} x {} {} frame", layout.width, layout.height, to_name(layout.format));
}

void check_ranges(const FrameLayout& layout) {
  to_name(layout.format);  // These throw for a number that is no enumerator.
  if (layout.matrix) to_name(*layout.matrix);
  if (layout.range) to_name(*layout.range);
  if (layout.width == 0 || layout.height == 0 ||
      std::max(layout.width, layout.height) > max_frame_side) {
    refuse("the frame is said to be {} x {}, but its sides must be 1 to {} pixels", layout.width,
           layout.height, max_frame_side);
  }
  if (std::cmp_greater(std::max(layout.stride, layout.chroma_stride), max_frame_stride) ||
      std::cmp_greater(layout.chroma_offset, max_chroma_offset)) {
    refuse("{} can't have a stride of {}, with chroma from {} at a stride of {}",
           frame_text(layout), layout.stride, layout.chroma_offset, layout.chroma_stride);
  }
  if (layout.rotation < 0 || layout.rotation > 270 || layout.rotation % 90 != 0) {
    refuse("the rotation is {}, but must be 0, 90, 180 or 270 degrees", layout.rotation);
  }
}

void place_chroma(const FrameLayout& layout, ops::FramePlanes& planes) {
  const int64_t samples_in_pair = planes.packing == Packing::planar ? 1 : 2;
  const int64_t row = ceil_div(planes.width, 2) * samples_in_pair;
  const int64_t luma_size = planes.stride * planes.height;
  planes.chroma_stride = layout.chroma_stride > 0 ? static_cast<int64_t>(layout.chroma_stride)
                                                  : ceil_div(planes.stride, 2) * samples_in_pair;
  planes.chroma_offset =
      layout.chroma_offset > 0 ? static_cast<int64_t>(layout.chroma_offset) : luma_size;
  if (planes.chroma_stride < row) {
    refuse("the chroma stride is {} bytes, but a row of chroma in {} has {}", planes.chroma_stride,
           frame_text(layout), row);
  }
  if (planes.chroma_offset < luma_size - planes.stride + planes.width) {
    refuse("the chroma is said to start at byte {}, within the {} bytes of luma in {}",
           planes.chroma_offset, luma_size, frame_text(layout));
  }
}

int64_t whole_size(const ops::FramePlanes& planes) {
  if (planes.chroma_offset == 0) return planes.stride * planes.height;
  const int64_t chroma_planes = planes.packing == Packing::planar ? 2 : 1;
  return planes.chroma_offset + chroma_planes * planes.chroma_stride * ceil_div(planes.height, 2);
}

/// Video decoders round a frame's height up, as from 1080 to 1088, so both planes of NV12 end in
/// spare rows. In I420 such rows would move the last plane, which a layout can't state.
bool ends_in_spare_rows(size_t size, const ops::FramePlanes& planes) {
  if (planes.packing != Packing::semi_planar || std::cmp_greater(size, max_chroma_offset))
    return false;
  const int64_t chroma_rows =
      ceil_div(static_cast<int64_t>(size) - planes.chroma_offset, planes.chroma_stride);
  return chroma_rows <= ceil_div(planes.chroma_offset / planes.stride, 2);
}

int32_t in_fixed_point(double number) {
  return static_cast<int32_t>(std::lround(std::ldexp(number, ops::ColourConversion::shift)));
}

/// The weight of Y in every colour, and those of U and V in red, green and blue.
struct YuvWeights {
  double luma = 1;
  std::array<std::array<double, 2>, 3> chroma{};
};

YuvWeights yuv_weights(ColourMatrix matrix, ColourRange range) {
  if (matrix == ColourMatrix::bt601 && range == ColourRange::limited) {
    // OpenCV rounds these to three places. Taking its numbers gives its pixels.
    return {1.164, {{{0, 1.596}, {-0.391, -0.813}, {2.018, 0}}}};
  }
  // The shares of red and blue in luma.
  constexpr std::array<std::array<double, 2>, 3> shares{
      {{0.299, 0.114}, {0.2126, 0.0722}, {0.2627, 0.0593}}};
  const auto [red, blue] = shares.at(static_cast<size_t>(matrix));
  const double green = 1 - red - blue;
  const double chroma = range == ColourRange::limited ? 255.0 / 224 : 1;
  const double v = 2 * (1 - red) * chroma, u = 2 * (1 - blue) * chroma;
  return {range == ColourRange::limited ? 255.0 / 219 : 1,
          {{{0, v}, {-u * blue / green, -v * red / green}, {u, 0}}}};
}

ops::ColourConversion from_yuv(const FrameLayout& layout, bool is_grey) {
  const ColourRange range = layout.range.value_or(ColourRange::limited);
  const YuvWeights weights = yuv_weights(layout.matrix.value_or(ColourMatrix::bt601), range);
  ops::ColourConversion conversion{.first_weight = in_fixed_point(weights.luma),
                                   .black = range == ColourRange::limited ? 16 : 0};
  for (size_t colour = 0; colour < 3; ++colour) {
    auto& [u, v] = conversion.weights[colour];
    u = is_grey ? 0 : in_fixed_point(weights.chroma[colour][0]);
    v = is_grey ? 0 : in_fixed_point(weights.chroma[colour][1]);
    conversion.biases[colour] =
        in_fixed_point(0.5) - conversion.first_weight * conversion.black - 128 * (u + v);
    if (layout.format == PixelFormat::nv21) std::swap(u, v);
  }
  return conversion;
}

/// The first component becomes BT.601's luma, as in Pillow and OpenCV.
ops::ColourConversion to_luma(bool is_bgr) {
  const int32_t red = in_fixed_point(0.299), blue = in_fixed_point(0.114);
  ops::ColourConversion conversion{.first_weight = is_bgr ? blue : red,
                                   .biases = {in_fixed_point(0.5)}};
  conversion.weights[0] = {in_fixed_point(1) - red - blue, is_bgr ? red : blue};
  return conversion;
}

}  // namespace

ops::FramePlanes planes_of(const FrameLayout& layout) {
  check_ranges(layout);
  ops::FramePlanes planes{.width = static_cast<int64_t>(layout.width),
                          .height = static_cast<int64_t>(layout.height)};
  switch (layout.format) {
    case PixelFormat::rgb:
    case PixelFormat::bgr: break;
    case PixelFormat::rgba:
    case PixelFormat::bgra: planes.components = 4; break;
    case PixelFormat::grey: planes.components = 1; break;
    case PixelFormat::nv12:
    case PixelFormat::nv21: planes.packing = Packing::semi_planar; break;
    case PixelFormat::i420: planes.packing = Packing::planar; break;
    case PixelFormat::yuyv: planes.packing = Packing::yuyv; break;
  }
  const int64_t row = planes.packing == Packing::interleaved ? planes.width * planes.components
                      : planes.packing == Packing::yuyv      ? 2 * round_up(planes.width, 2)
                                                             : planes.width;
  planes.stride = layout.stride > 0 ? static_cast<int64_t>(layout.stride) : row;
  if (planes.stride < row) {
    refuse("the stride is {} bytes, but a row of {} has {}: give it in bytes, and not in pixels",
           planes.stride, frame_text(layout), row);
  }
  if (planes.packing == Packing::semi_planar || planes.packing == Packing::planar) {
    place_chroma(layout, planes);
  } else if (layout.chroma_offset != 0 || layout.chroma_stride != 0) {
    refuse("{} has one plane, so it takes no chroma offset or stride", frame_text(layout));
  }
  return planes;
}

size_t frame_size(const FrameLayout& layout) { return addressable(whole_size(planes_of(layout))); }

void check_frame_size(size_t size, const FrameLayout& layout) {
  const ops::FramePlanes planes = planes_of(layout);
  const bool is_too_long =
      std::cmp_greater(size, whole_size(planes)) && !ends_in_spare_rows(size, planes);
  if (std::cmp_less(size, planes.extent()) || is_too_long) {
    refuse(
        "the frame has {} bytes, but {} with a stride of {} has {}: check its format, size and "
        "stride",
        size, frame_text(layout), planes.stride, whole_size(planes));
  }
}

void bind_frame(Tensor& view, std::span<const uint8_t> frame) {
  if (view && view.size() == frame.size()) return view.rebind(frame.data());
  view = Tensor::view(frame.data(), {std::ssize(frame)});
}

void choose_colours(const FrameLayout& layout, int64_t channels, ops::ReadFrame& op) {
  const bool is_bgr = layout.format == PixelFormat::bgr || layout.format == PixelFormat::bgra;
  op.planes = planes_of(layout);
  if (is_yuv(layout.format)) {
    op.conversion = from_yuv(layout, channels == 1);
  } else if (channels == 1 && layout.format != PixelFormat::grey) {
    op.conversion = to_luma(is_bgr);
  }
  if (channels == 1 || layout.format == PixelFormat::grey) {
    op.selection.assign(channels, 0);
    return;
  }
  op.selection = {is_bgr ? 2 : 0, 1, is_bgr ? 0 : 2};
  if (channels == 4) op.selection.push_back(op.planes.components == 4 ? 3 : 0);
}

}  // namespace falconet::vision
