#include "vision/results/masks.hpp"

#include <algorithm>
#include <cmath>

#include "vision/messages.hpp"

namespace falconet::vision {
namespace {

/// Where the pixels of one mask lie in the grid, in which a cell's centre is at its index.
class MaskSampler {
 public:
  MaskSampler(const Mask& mask, const Geometry& geometry)
      : source_(*mask.source), grid_(source_.grid), mask_(mask), geometry_(geometry) {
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

  void render(std::span<uint8_t> coverage) const {
    for (int64_t row = top_; row < bottom_; ++row) compute_row(row);
    for (size_t y = 0; y < mask_.height; ++y) {
      for (size_t x = 0; x < mask_.width;) {
        const Run run = run_from(x, y);
        std::fill_n(&coverage[y * mask_.width + x], run.length, run.level);
        x += run.length;
      }
    }
  }

  /// It computes no more rows than it has to, which needs a geometry without a turn.
  bool covers_any_pixel() const {
    int64_t computed = top_;
    for (size_t y = 0; y < mask_.height; ++y) {
      const int64_t needed = std::min(static_cast<int64_t>(position(0, y).y) + 2, bottom_);
      while (computed < needed) compute_row(computed++);
      for (size_t x = 0; x < mask_.width;) {
        const Run run = run_from(x, y);
        if (run.level >= 128) return true;
        x += run.length;
      }
    }
    return false;
  }

 private:
  /// Pixels in a row that have one coverage.
  struct Run {
    uint8_t level = 0;
    size_t length = 1;
  };

  Run run_from(size_t x, size_t y) const {
    const Point at = position(x, y);
    const auto column = static_cast<int64_t>(at.x), row = static_cast<int64_t>(at.y);
    const double across = at.x - static_cast<double>(column),
                 down = at.y - static_cast<double>(row);
    const float* upper = &source_.logits[row * grid_.width + column];
    const float* lower = upper + (row + 1 < bottom_ ? grid_.width : 0);
    const int64_t next = column + 1 < right_ ? 1 : 0;
    const int inside = (upper[0] > 0) + (upper[next] > 0) + (lower[0] > 0) + (lower[next] > 0);
    if (inside % 4 == 0) {
      // No outline passes between these four cells.
      const double step = geometry_.is_sideways() ? x_step_.y : x_step_.x;
      const double passed = geometry_.is_sideways() ? down : across;
      const double steps = step > 0 ? (1 - passed) / step : passed / std::abs(step);
      const size_t left = mask_.width - x;
      const size_t length = steps < static_cast<double>(left) ? static_cast<size_t>(steps) : left;
      return {static_cast<uint8_t>(inside == 0 ? 0 : 255), std::max<size_t>(length, 1)};
    }
    const double above = upper[0] + across * (upper[next] - upper[0]);
    const double below = lower[0] + across * (lower[next] - lower[0]);
    const double slope = (1 - down) * (upper[next] - upper[0]) + down * (lower[next] - lower[0]);
    return {level_of(above + down * (below - above), {slope, below - above})};
  }

  /// The logit divided by its gradient is the distance to the outline, in pixels.
  uint8_t level_of(double logit, Point gradient) const {
    const double x = gradient.x * x_step_.x + gradient.y * x_step_.y;
    const double y = gradient.x * y_step_.x + gradient.y * y_step_.y;
    // The comparisons are written so that a NaN logit gives 0.
    const double level = 128 + 255 * logit / std::sqrt(x * x + y * y);
    if (logit > 0) return static_cast<uint8_t>(level < 255 ? level : 255);
    return static_cast<uint8_t>(level > 0 ? std::min(level, 127.0) : 0);
  }

  Point in_grid(double x, double y) const {
    const Point at = geometry_.to_input(
        {static_cast<double>(mask_.left) + x + 0.5, static_cast<double>(mask_.top) + y + 0.5});
    return {
        at.x * static_cast<double>(grid_.width) / static_cast<double>(geometry_.x.input) - 0.5,
        at.y * static_cast<double>(grid_.height) / static_cast<double>(geometry_.y.input) - 0.5};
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
  const Geometry& geometry_;
  /// The position of the mask's first pixel, and the change for each pixel across and down.
  Point origin_, x_step_, y_step_;
  /// The cells that the mask's pixels lie between.
  int64_t left_ = 0, top_ = 0, right_ = 0, bottom_ = 0;
};

/// The mask's pixels are those whose top left corners lie in the box.
Mask mask_within(const Box& box, const Geometry& geometry, const Mask::Source& source,
                 size_t index) {
  const Box inside = geometry.clipped(box);
  const auto pixel = [](double edge) { return static_cast<size_t>(std::ceil(edge)); };
  const size_t x = pixel(inside.left), y = pixel(inside.top);
  return {
      x,       y,    std::max(pixel(inside.right), x) - x, std::max(pixel(inside.bottom), y) - y,
      &source, index};
}

}  // namespace

Mask Mask::Source::mask_in(const Box& in_frame, size_t mask_index) const {
  return mask_within(in_frame, geometry, *this, mask_index);
}

bool Mask::Source::is_empty(const Box& in_input, size_t mask_index) const {
  const int64_t columns = geometry.x.input, rows = geometry.y.input;
  const Geometry input{{columns, columns, 0, columns}, {rows, rows, 0, rows}};
  const Mask mask = mask_within(in_input, input, *this, mask_index);
  return mask.width == 0 || mask.height == 0 || !MaskSampler(mask, input).covers_any_pixel();
}

void Mask::render(std::span<uint8_t> coverage) const {
  if (coverage.size() != width * height) {
    refuse("the mask is {} x {}, but there is room for {} bytes", width, height, coverage.size());
  }
  if (coverage.empty()) return;
  if (source == nullptr) refuse("the mask isn't one that a run returned");
  MaskSampler(*this, source->geometry).render(coverage);
}

}  // namespace falconet::vision
