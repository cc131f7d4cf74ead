#include "vision/filters.hpp"

#include <algorithm>
#include <cmath>

#include "ops/sampling/read_frame.hpp"

namespace falconet::vision {
namespace {

/// Beyond this, float32 no longer holds the centres of pixels.
constexpr int64_t max_float_side = 1 << 22;

/// Antialiases by widening the filter as much as the axis shrinks. It computes in float64.
ops::ResizeAxis widened_table(const AxisPlacement& axis, ops::Sampling sampling) {
  const double scale = static_cast<double>(axis.frame) / static_cast<double>(axis.scaled);
  std::vector<double> positions;
  for (int64_t at = axis.first_shown(); at < axis.end_of_shown(); ++at)
    positions.push_back((static_cast<double>(at - axis.offset) + 0.5) * scale - 0.5);
  sampling.stretch = std::max(scale, 1.0);
  return ops::resize_axis(0, axis.frame, positions, sampling);
}

float catmull_rom(float distance) {
  const float d = std::abs(distance);
  if (d < 1) return 1 - d * d * (2.5F - 1.5F * d);
  return d < 2 ? 2 - d * (4 + d * (0.5F * d - 2.5F)) : 0;
}

/// Whether a pixel's centre lies between two positions.
bool is_between(int64_t pixel, float low, float high) {
  const auto at = static_cast<double>(pixel);
  return at >= std::floor(low + 0.5) && at <= std::floor(high - 0.5);
}

/// The weight of a source pixel in a result's, before those are made to sum to 1. The filter is
/// laid over whichever picture has the larger pixels.
float cubic_weight(int64_t source, int64_t result, float scale) {
  const float from = static_cast<float>(source) + 0.5F, to = static_cast<float>(result) + 0.5F;
  if (scale > 1) {
    const bool is_reached = is_between(source, (to - 2 * scale) / scale, (to + 2 * scale) / scale);
    return is_reached ? catmull_rom(to / scale - from) : 0;
  }
  const bool reaches = is_between(result, (from - 2 / scale) * scale, (from + 2 / scale) * scale);
  return reaches ? catmull_rom(to - from * scale) * scale : 0;
}

}  // namespace

ops::ResizeAxis linear_table(const AxisPlacement& axis, bool is_columns) {
  const double scale = 1 / (static_cast<double>(axis.scaled) / static_cast<double>(axis.frame));
  ops::ResizeAxis table{.taps = 2};
  for (int64_t at = axis.first_shown(); at < axis.end_of_shown(); ++at) {
    auto position = static_cast<float>((static_cast<double>(at - axis.offset) + 0.5) * scale - 0.5);
    if (is_columns) position = std::clamp(position, 0.0F, static_cast<float>(axis.frame - 1));
    const float before = std::floor(position), fraction = position - before;
    for (const int tap : {0, 1}) {
      const int64_t source =
          std::clamp<int64_t>(static_cast<int64_t>(before) + tap, 0, axis.frame - 1);
      table.sources.push_back(static_cast<int32_t>(source));
      constexpr float unit = ops::ReadFrame::weight_unit;
      table.weights.push_back(std::rint((tap == 0 ? 1 - fraction : fraction) * unit) / unit);
    }
  }
  return table;
}

ops::ResizeAxis bilinear_table(const AxisPlacement& axis) {
  return widened_table(axis, {.filter = ops::Filter::linear, .exclude_outside = true});
}

ops::ResizeAxis bicubic_table(const AxisPlacement& axis) {
  if (axis.frame == axis.scaled || std::max(axis.frame, axis.scaled) > max_float_side) {
    return widened_table(axis, {.filter = ops::Filter::cubic, .cubic_coefficient = -0.5});
  }
  const float scale = static_cast<float>(axis.scaled) / static_cast<float>(axis.frame);
  // The taps reach a little further, since an error of rounding can give those some weight.
  const double radius = 2 / std::min(double{scale}, 1.0);
  ops::ResizeAxis table{.taps = static_cast<int>(2 * radius) + 2};
  for (int64_t at = axis.first_shown(); at < axis.end_of_shown(); ++at) {
    const int64_t result = at - axis.offset;
    const double centre = (static_cast<double>(result) + 0.5) / scale - 0.5;
    const auto first = static_cast<int64_t>(std::floor(centre - radius + 0.25));
    float total = 0;
    for (int64_t source = first; source < first + table.taps; ++source) {
      table.sources.push_back(static_cast<int32_t>(std::clamp<int64_t>(source, 0, axis.frame - 1)));
      total += table.weights.emplace_back(cubic_weight(source, result, scale));
    }
    for (float& weight : std::span(table.weights).last(table.taps)) weight *= 1 / total;
  }
  return table;
}

}  // namespace falconet::vision
