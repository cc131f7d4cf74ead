#include "vision/results/masks.hpp"

#include <algorithm>
#include <cmath>

#include "vision/messages.hpp"

namespace falconet::vision {
namespace {

/// Where the pixels of one mask lie in the grid, in which a cell's centre is at its index.
class MaskSampler {
 public:
  explicit MaskSampler(const Mask& mask) : source_(*mask.source), grid_(source_.grid), mask_(mask) {
    origin_ = in_grid(0, 0);
    const Point right = in_grid(1, 0), below = in_grid(0, 1);
    x_step_ = {right.x - origin_.x, right.y - origin_.y};
    y_step_ = {below.x - origin_.x, below.y - origin_.y};
    const Point last = position(mask.width - 1, mask.height - 1), first = position(0, 0);
    left_ = static_cast<int64_t>(std::min(first.x, last.x));
    top_ = static_cast<int64_t>(std::min(first.y, last.y));
    right_ = std::min(static_cast<int64_t>(std::max(first.x, last.x)) + 2, grid_.width);
    bottom_ = std::min(static_cast<int64_t>(std::max(first.y, last.y)) + 2, grid_.height);
  }

  void compute_logits() const {
    for (int64_t row = top_; row < bottom_; ++row) compute_row(row);
  }

  /// From 0 to 255. The logit divided by its slope is the distance to the outline, in pixels.
  uint8_t coverage(size_t x, size_t y) const {
    const Point at = position(x, y);
    const auto column = static_cast<int64_t>(at.x), row = static_cast<int64_t>(at.y);
    const float* upper = &source_.logits[row * grid_.width + column];
    const float* lower = upper + (row + 1 < bottom_ ? grid_.width : 0);
    const int64_t next = column + 1 < right_ ? 1 : 0;
    const int inside = (upper[0] > 0) + (upper[next] > 0) + (lower[0] > 0) + (lower[next] > 0);
    if (inside % 4 == 0) return inside == 0 ? 0 : 255;
    const double across = at.x - static_cast<double>(column),
                 down = at.y - static_cast<double>(row);
    const double above = upper[0] + across * (upper[next] - upper[0]);
    const double below = lower[0] + across * (lower[next] - lower[0]);
    const double logit = above + down * (below - above);
    const double slope_x = (1 - down) * (upper[next] - upper[0]) + down * (lower[next] - lower[0]);
    const double slope = std::hypot(slope_x * x_step_.x + (below - above) * x_step_.y,
                                    slope_x * y_step_.x + (below - above) * y_step_.y);
    // The comparisons are written so that NaN gives 0.
    const double level = 128 + 255 * logit / slope;
    if (logit > 0) return static_cast<uint8_t>(level < 255 ? level : 255);
    return static_cast<uint8_t>(level > 0 ? std::min(level, 127.0) : 0);
  }

  /// Looks only at the pixel nearest to each cell whose logit is positive, and computes no more
  /// rows than it has to.
  bool covers_any_pixel() const {
    const bool is_sideways = source_.geometry.is_sideways();
    const auto nearest = [](double cells, double step, size_t count) {
      return static_cast<size_t>(
          std::clamp(std::rint(cells / step), 0.0, static_cast<double>(count - 1)));
    };
    int64_t computed = top_;
    for (int64_t row = top_; row < bottom_; ++row) {
      const double down = static_cast<double>(row) - origin_.y;
      const size_t line = is_sideways ? nearest(down, x_step_.y, mask_.width)
                                      : nearest(down, y_step_.y, mask_.height);
      const auto needed =
          static_cast<int64_t>((is_sideways ? position(line, 0) : position(0, line)).y) + 1;
      while (computed <= std::min(std::max(row, needed), bottom_ - 1)) compute_row(computed++);
      for (int64_t column = left_; column < right_; ++column) {
        if (!(source_.logits[row * grid_.width + column] > 0)) continue;
        const double across = static_cast<double>(column) - origin_.x;
        const uint8_t level = is_sideways ? coverage(line, nearest(across, y_step_.x, mask_.height))
                                          : coverage(nearest(across, x_step_.x, mask_.width), line);
        if (level >= 128) return true;
      }
    }
    return false;
  }

 private:
  Point in_grid(double x, double y) const {
    const Geometry& geometry = source_.geometry;
    const Point at = geometry.to_input(
        {static_cast<double>(mask_.left) + x + 0.5, static_cast<double>(mask_.top) + y + 0.5});
    return {at.x * static_cast<double>(grid_.width) / static_cast<double>(geometry.x.input) - 0.5,
            at.y * static_cast<double>(grid_.height) / static_cast<double>(geometry.y.input) - 0.5};
  }

  Point position(size_t x, size_t y) const {
    const auto across = static_cast<double>(x), down = static_cast<double>(y);
    return {std::clamp(origin_.x + across * x_step_.x + down * y_step_.x, 0.0,
                       static_cast<double>(grid_.width - 1)),
            std::clamp(origin_.y + across * x_step_.y + down * y_step_.y, 0.0,
                       static_cast<double>(grid_.height - 1))};
  }

  void compute_row(int64_t row) const {
    const int64_t first = row * grid_.width + left_, count = right_ - left_;
    float* const logits = &source_.logits[first];
    if (source_.coefficients.empty()) {
      const float* plane = &source_.planes[mask_.index * grid_.width * grid_.height + first];
      for (int64_t i = 0; i < count; ++i) logits[i] = plane[i] - 0.5F;
      return;
    }
    std::fill_n(logits, count, 0.0F);
    const int64_t step = grid_.pixel_step();
    for (int64_t channel = 0; channel < grid_.channels; ++channel) {
      const float weight = source_.coefficients[mask_.index * grid_.channels + channel];
      const float* plane = &source_.planes[channel * grid_.channel_step() + first * step];
      for (int64_t i = 0; i < count; ++i) logits[i] += weight * plane[i * step];
    }
  }

  const Mask::Source& source_;
  const ImageShape& grid_;
  const Mask& mask_;
  /// The position of the mask's first pixel, and the change for each pixel across and down.
  Point origin_, x_step_, y_step_;
  /// The cells that the mask's pixels lie between.
  int64_t left_ = 0, top_ = 0, right_ = 0, bottom_ = 0;
};

}  // namespace

Mask Mask::Source::mask_in(const Box& box, size_t mask_index) const {
  const Box inside = geometry.clipped(box);
  const auto pixel = [](double edge) { return static_cast<size_t>(std::ceil(edge)); };
  const size_t x = pixel(inside.left), y = pixel(inside.top);
  return {
      x,    y,         std::max(pixel(inside.right), x) - x, std::max(pixel(inside.bottom), y) - y,
      this, mask_index};
}

bool Mask::Source::is_empty(const Mask& mask) const {
  return mask.width == 0 || mask.height == 0 || !MaskSampler(mask).covers_any_pixel();
}

void Mask::render(std::span<uint8_t> coverage) const {
  if (coverage.size() != width * height) {
    refuse("the mask is {} x {}, but there is room for {} bytes", width, height, coverage.size());
  }
  if (coverage.empty()) return;
  if (source == nullptr) refuse("the mask isn't one that a run returned");
  const MaskSampler sampler(*this);
  sampler.compute_logits();
  for (size_t y = 0; y < height; ++y) {
    for (size_t x = 0; x < width; ++x) coverage[y * width + x] = sampler.coverage(x, y);
  }
}

}  // namespace falconet::vision
