#include "drawing/font.hpp"

#include <ft2build.h>
#include FT_FREETYPE_H

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <tuple>

#include "platform/fonts.hpp"
#include "utf8.hpp"

namespace falconet::cli {
namespace {

/// In ems. The line has room for accents above and descenders below.
constexpr double line_height = 1.35, baseline_depth = 1.03;

/// Hebrew to Sinhala, Tibetan and Myanmar, Khmer and Mongolian, and the presentation forms of
/// Hebrew and Arabic. Setting their letters one after another would misspell every word.
bool needs_shaping(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  return within(0x0590, 0x0dff) || within(0x0f00, 0x109f) || within(0x1780, 0x18af) ||
         within(0xfb1d, 0xfdff) || within(0xfe70, 0xfefc);
}

/// Adds a rendered glyph's ink to `line`, with the glyph's origin at (`pen`, `baseline`).
void stamp(const FT_GlyphSlotRec& glyph, int pen, int baseline, Image& line) {
  const FT_Bitmap& bitmap = glyph.bitmap;
  for (int row = 0; row < static_cast<int>(bitmap.rows); ++row) {
    for (int column = 0; column < static_cast<int>(bitmap.width); ++column) {
      // A position before the line's start wraps around, and so is clipped too.
      const size_t x = pen + glyph.bitmap_left + column, y = baseline - glyph.bitmap_top + row;
      if (x >= line.width || y >= line.height) continue;
      uint8_t& ink = line.pixels[y * line.width + x];
      ink = std::max(ink, bitmap.buffer[row * bitmap.pitch + column]);
    }
  }
}

/// The usual sans-serif font of each system, by the start of its file's name.
constexpr std::array<std::string_view, 8> usual_fonts{
    "dejavusans.", "notosans-regular.",   "liberationsans-regular.",
    "segoeui.",    "helvetica.",          "roboto-regular.",
    "arial.",      "notosanscjk-regular."};

/// The font files, with the usual ones first, and then the plainest of the others.
std::vector<std::string> installed_fonts() {
  namespace fs = std::filesystem;
  std::vector<std::tuple<ptrdiff_t, bool, std::string>> ranked;
  for (const fs::path& folder : platform::font_folders()) {
    constexpr auto options = fs::directory_options::skip_permission_denied |
                             fs::directory_options::follow_directory_symlink;
    std::error_code error;
    for (fs::recursive_directory_iterator file(folder, options, error), end; !error && file != end;
         file.increment(error)) {
      std::string name = file->path().filename().string();
      for (char& letter : name) letter = static_cast<char>(std::tolower(letter & 0xFF));
      if (!name.ends_with(".ttf") && !name.ends_with(".otf") && !name.ends_with(".ttc")) continue;
      const auto starts = [&](std::string_view start) { return name.starts_with(start); };
      const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
      ranked.emplace_back(std::ranges::find_if(usual_fonts, starts) - usual_fonts.begin(),
                          has("bold") || has("italic") || has("oblique") || has("serif"),
                          file->path().string());
    }
  }
  std::ranges::sort(ranked);
  std::vector<std::string> paths;
  paths.reserve(ranked.size());
  for (const auto& font : ranked) paths.push_back(std::get<std::string>(font));
  return paths;
}

}  // namespace

/// The installed fonts, best first. Each is opened when it is first needed.
class Font::Faces {
 public:
  Faces() {
    if (FT_Init_FreeType(&library_) != 0) throw std::bad_alloc();
  }
  Faces(const Faces&) = delete;
  Faces& operator=(const Faces&) = delete;
  ~Faces() { FT_Done_FreeType(library_); }  // This closes the faces too.

  /// Renders a character. The result lasts until the next call, and is null if no font has it.
  const FT_GlyphSlotRec* glyph(char32_t code, int size) {
    for (size_t i = 0; i < paths_.size(); ++i) {
      if (i == faces_.size()) FT_New_Face(library_, paths_[i].c_str(), 0, &faces_.emplace_back());
      FT_Face face = faces_[i];
      if (face != nullptr && FT_IS_SCALABLE(face) && !FT_HAS_COLOR(face) &&
          FT_Get_Char_Index(face, code) != 0 && FT_Set_Pixel_Sizes(face, 0, size) == 0 &&
          FT_Load_Char(face, code, FT_LOAD_RENDER | FT_LOAD_NO_BITMAP | FT_LOAD_TARGET_LIGHT) ==
              0) {
        return face->glyph;
      }
    }
    return nullptr;
  }

 private:
  FT_Library library_ = nullptr;
  std::vector<std::string> paths_ = installed_fonts();
  /// The faces of the first paths. One is null if its file couldn't be opened.
  std::vector<FT_Face> faces_;
};

Font::Font() : faces_(std::make_unique<Faces>()) {}
Font::~Font() = default;

std::optional<Image> Font::render(std::string_view text, int size) {
  struct Placed {
    char32_t code;
    int pen;
  };
  std::vector<Placed> characters;
  int width = 0;
  while (!text.empty()) {
    const std::optional<Character> character = first_character(text);
    if (!character || needs_shaping(character->code)) return std::nullopt;
    const auto [code, length] = *character;
    const FT_GlyphSlotRec* glyph = faces_->glyph(code, size);
    if (glyph == nullptr) return std::nullopt;
    characters.push_back({code, width});
    width += static_cast<int>(std::max<FT_Pos>(glyph->advance.x, 0) / 64);
    text.remove_prefix(length);
  }
  Image line{static_cast<size_t>(width), static_cast<size_t>(size * line_height), 1};
  line.pixels.resize(line.width * line.height);
  for (const auto& [code, pen] : characters) {
    stamp(*faces_->glyph(code, size), pen, static_cast<int>(size * baseline_depth), line);
  }
  return line;
}

}  // namespace falconet::cli
