#include "drawing/canvas.hpp"

#include <algorithm>
#include <cmath>

namespace falconet::cli {

void Canvas::blend(int x, int y, Colour colour, double opacity) {
  if (x < 0 || y < 0 || x >= width() || y >= height() || opacity <= 0) return;
  uint8_t* pixel = &picture_.pixels[(y * picture_.width + x) * colour.size()];
  for (size_t i = 0; i < colour.size(); ++i) {
    pixel[i] = static_cast<uint8_t>(std::lround(pixel[i] + opacity * (colour[i] - pixel[i])));
  }
}

void Canvas::fill(const Rectangle& area, Colour colour) {
  for (int y = area.top; y < area.bottom; ++y) {
    for (int x = area.left; x < area.right; ++x) blend(x, y, colour, 1);
  }
}

void Canvas::outline(const Rectangle& box, int thickness, Colour colour) {
  const auto [left, top, right, bottom] = box;
  fill({left, top, right, top + thickness}, colour);
  fill({left, bottom - thickness, right, bottom}, colour);
  fill({left, top, left + thickness, bottom}, colour);
  fill({right - thickness, top, right, bottom}, colour);
}

void Canvas::line(Point from, Point to, double thickness, Colour colour) {
  const double dx = to.x - from.x, dy = to.y - from.y, squared_length = dx * dx + dy * dy;
  if (!std::isfinite(squared_length)) return;
  const double reach = (thickness + 1) / 2;
  const auto clipped = [](double position, int extent) {
    return static_cast<int>(std::clamp<double>(position, 0, extent));
  };
  const Rectangle bounds{clipped(std::min(from.x, to.x) - reach, width()),
                         clipped(std::min(from.y, to.y) - reach, height()),
                         clipped(std::max(from.x, to.x) + reach + 1, width()),
                         clipped(std::max(from.y, to.y) + reach + 1, height())};
  for (int y = bounds.top; y < bounds.bottom; ++y) {
    for (int x = bounds.left; x < bounds.right; ++x) {
      const double px = x + 0.5 - from.x, py = y + 0.5 - from.y;
      const double along =
          squared_length > 0 ? std::clamp((px * dx + py * dy) / squared_length, 0.0, 1.0) : 0;
      const double distance = std::hypot(px - along * dx, py - along * dy);
      blend(x, y, colour, std::min(reach - distance, 1.0));
    }
  }
}

void Canvas::paint(int left, int top, const Image& stencil, Colour colour, double opacity) {
  const uint8_t* coverage = stencil.pixels.data();
  for (int y = 0; y < static_cast<int>(stencil.height); ++y) {
    for (int x = 0; x < static_cast<int>(stencil.width); ++x) {
      blend(left + x, top + y, colour, opacity * *coverage++ / 255);
    }
  }
}

}  // namespace falconet::cli
