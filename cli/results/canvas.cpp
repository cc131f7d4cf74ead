#include "results/canvas.hpp"

#include <algorithm>
#include <vector>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_easy_font.h>
#pragma GCC diagnostic pop

namespace falconet::cli {
namespace {

constexpr size_t font_units_per_side = 300;
constexpr int tag_margin = 2;
/// From the top of a capital to the foot of a 'g'.
constexpr int letter_height = 9;

/// A vertex as stb_easy_font writes it. Each stroke of a letter is a quad of four, clockwise from
/// the top left.
struct Corner {
  float x, y, z;
  std::array<uint8_t, 4> colour;
};
using Stroke = std::array<Corner, 4>;
constexpr size_t max_strokes_per_letter = 16;

/// The unaccented letters for U+00C0 to U+00FF, which UTF-8 writes as 0xC3 and then 0x80 to 0xBF.
constexpr std::string_view unaccented =
    "AAAAAAACEEEEIIIIDNOOOOOxOUUUUYPs"
    "aaaaaaaceeeeiiiidnooooo/ouuuuypy";

}  // namespace

Canvas::Canvas(Image& picture)
    : picture_(picture),
      font_scale_(static_cast<int>(
          std::max<size_t>(1, (std::max(picture.width, picture.height) + font_units_per_side / 2) /
                                  font_units_per_side))) {}

void Canvas::tint(int x, int y, Colour colour, float share) {
  uint8_t* pixel = &picture_.pixels[(y * picture_.width + x) * colour.size()];
  for (size_t i = 0; i < colour.size(); ++i) {
    pixel[i] = static_cast<uint8_t>(pixel[i] + static_cast<int>(share * (colour[i] - pixel[i])));
  }
}

void Canvas::fill(const Rectangle& area, Colour colour) {
  for (int y = std::max(area.top, 0); y < std::min(area.bottom, height()); ++y) {
    for (int x = std::max(area.left, 0); x < std::min(area.right, width()); ++x) {
      tint(x, y, colour, 1);
    }
  }
}

void Canvas::outline(const Rectangle& box, Colour colour) {
  const auto [left, top, right, bottom] = box;
  const int thickness = font_scale_ + 1;
  fill({left, top, right, top + thickness}, colour);
  fill({left, bottom - thickness, right, bottom}, colour);
  fill({left, top, left + thickness, bottom}, colour);
  fill({right - thickness, top, right, bottom}, colour);
}

int Canvas::tag_width(std::string text) const {
  return (stb_easy_font_width(text.data()) + 2 * tag_margin - 1) * font_scale_;
}

int Canvas::tag_height() const { return (letter_height + 2 * tag_margin - 1) * font_scale_; }

void Canvas::tag(int left, int top, std::string text, Colour background) {
  fill({left, top, left + tag_width(text), top + tag_height()}, background);
  std::vector<Stroke> strokes(text.size() * max_strokes_per_letter);
  strokes.resize(stb_easy_font_print(tag_margin, tag_margin, text.data(), nullptr, strokes.data(),
                                     static_cast<int>(strokes.size() * sizeof(Stroke))));
  const auto pixels = [&](float dots) { return static_cast<int>(dots) * font_scale_; };
  for (const Stroke& stroke : strokes) {
    fill({left + pixels(stroke[0].x), top + pixels(stroke[0].y), left + pixels(stroke[2].x),
          top + pixels(stroke[2].y)},
         {0, 0, 0});
  }
}

std::string to_font_text(std::string_view text) {
  std::string letters;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte == 0xc3 && i + 1 < text.size()) {
      letters += unaccented[static_cast<uint8_t>(text[++i]) % unaccented.size()];
    } else if (byte <= '~') {
      letters += byte < ' ' ? ' ' : text[i];
    } else {
      return {};
    }
  }
  return letters;
}

}  // namespace falconet::cli
