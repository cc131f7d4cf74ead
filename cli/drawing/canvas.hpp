#pragma once

#include <array>
#include <cstdint>

#include "files/image.hpp"

namespace falconet::cli {

using Colour = std::array<uint8_t, 3>;

/// A position in pixels. The centre of the top left pixel is (0.5, 0.5).
struct Point {
  double x = 0;
  double y = 0;
};

/// A rectangle in pixels. `right` and `bottom` are exclusive.
struct Rectangle {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;

  bool overlaps(const Rectangle& other) const {
    return left < other.right && other.left < right && top < other.bottom && other.top < bottom;
  }
};

/// Draws on an RGB picture, clipped to its edges. An opacity runs from 0 to 1.
class Canvas {
 public:
  explicit Canvas(Image& picture) : picture_(picture) {}

  int width() const { return static_cast<int>(picture_.width); }
  int height() const { return static_cast<int>(picture_.height); }

  void blend(int x, int y, Colour colour, double opacity);
  void fill(const Rectangle& area, Colour colour);
  /// The lines lie inside the box.
  void outline(const Rectangle& box, int thickness, Colour colour);

  /// An antialiased line with round ends, which is a disc if the two points are the same.
  void line(Point from, Point to, double thickness, Colour colour);

  /// Paints through `stencil`, an image of one channel in which 255 lets all the colour through.
  void paint(int left, int top, const Image& stencil, Colour colour, double opacity);

 private:
  Image& picture_;
};

}  // namespace falconet::cli
