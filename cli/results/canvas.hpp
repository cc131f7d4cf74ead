#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "files/image.hpp"

namespace falconet::cli {

using Colour = std::array<uint8_t, 3>;

/// In pixels. The right and bottom edges lie just outside it.
struct Rectangle {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;

  bool overlaps(const Rectangle& other) const {
    return left < other.right && other.left < right && top < other.bottom && other.top < bottom;
  }
};

/// Draws on an RGB picture, clipped to its edges. Lines and letters grow with the picture, so that
/// they can be read when it is shown whole.
class Canvas {
 public:
  explicit Canvas(Image& picture);

  int width() const { return static_cast<int>(picture_.width); }
  int height() const { return static_cast<int>(picture_.height); }

  /// Mixes `colour` into a pixel, in a share from 0 to 1.
  void tint(int x, int y, Colour colour, float share);
  void outline(const Rectangle& box, Colour colour);

  /// A tag is black text on a coloured ground. The text must come from `lettering`.
  int tag_width(std::string text) const;
  int tag_height() const;
  void tag(int left, int top, std::string text, Colour ground);

 private:
  void fill(const Rectangle& area, Colour colour);

  Image& picture_;
  /// The side of one of the font's dots, in pixels.
  int dot_;
};

/// UTF-8 text in the font's letters, which are ASCII: Latin-1's accents are dropped. Empty if it
/// has any other character.
std::string lettering(std::string_view text);

}  // namespace falconet::cli
