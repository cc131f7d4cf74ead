#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "files/image.hpp"

namespace falconet::cli {

using Colour = std::array<uint8_t, 3>;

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

/// Draws on an RGB picture, clipped to its edges. Lines and letters grow with the picture, so that
/// they can be read when it is shown whole.
class Canvas {
 public:
  explicit Canvas(Image& picture);

  int width() const { return static_cast<int>(picture_.width); }
  int height() const { return static_cast<int>(picture_.height); }

  /// Blends `colour` into a pixel, with an opacity of `share`, from 0 to 1.
  void tint(int x, int y, Colour colour, float share);
  void outline(const Rectangle& box, Colour colour);

  /// A tag is black text on a coloured background. The text must come from `to_font_text`.
  int tag_width(std::string text) const;
  int tag_height() const;
  void tag(int left, int top, std::string text, Colour background);

 private:
  void fill(const Rectangle& area, Colour colour);

  Image& picture_;
  /// How many pixels one unit of the bitmap font takes.
  int font_scale_;
};

/// Converts UTF-8 text to the ASCII that the font has, by dropping the accents of Latin-1 letters.
/// Returns an empty string if the text has any other character.
std::string to_font_text(std::string_view text);

}  // namespace falconet::cli
