#include "drawing/font.hpp"

#include <fontconfig/fontconfig.h>
#include <ft2build.h>
#include FT_FREETYPE_H

#include <algorithm>
#include <map>
#include <span>

namespace falconet::cli {
namespace {

/// In ems. The line has room for accents above and descenders below.
constexpr double line_height = 1.35, baseline_depth = 1.03;

/// Hebrew to Sinhala, Tibetan and Myanmar, Khmer and Mongolian, and the presentation forms of
/// Hebrew and Arabic. Setting their letters one after another would misspell every word.
bool needs_shaping(FcChar32 code) {
  const auto within = [code](FcChar32 first, FcChar32 last) {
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

}  // namespace

/// The installed fonts, best first. Each is opened when it is first needed.
class Font::Faces {
 public:
  Faces() {
    if (FT_Init_FreeType(&library_) != 0) throw std::bad_alloc();
    const std::unique_ptr<FcPattern, decltype(&FcPatternDestroy)> wanted(
        FcNameParse(reinterpret_cast<const FcChar8*>("sans-serif:outline=true:color=false")),
        FcPatternDestroy);
    if (!wanted || !FcConfigSubstitute(nullptr, wanted.get(), FcMatchPattern)) return;
    FcDefaultSubstitute(wanted.get());
    FcResult ignored{};
    installed_ = FcFontSort(nullptr, wanted.get(), /*trim=*/FcFalse, nullptr, &ignored);
  }
  Faces(const Faces&) = delete;
  Faces& operator=(const Faces&) = delete;
  ~Faces() {
    if (installed_ != nullptr) FcFontSetDestroy(installed_);
    FT_Done_FreeType(library_);  // This closes the faces too.
  }

  /// Renders a character. The result lasts until the next call, and is null if no font has it.
  const FT_GlyphSlotRec* glyph(FcChar32 code, int size) {
    if (installed_ == nullptr) return nullptr;
    for (FcPattern* font : std::span(installed_->fonts, installed_->nfont)) {
      FcCharSet* characters = nullptr;
      FcPatternGetCharSet(font, FC_CHARSET, 0, &characters);
      FT_Face face = FcCharSetHasChar(characters, code) ? opened(font) : nullptr;
      if (face != nullptr && FT_IS_SCALABLE(face) && FT_Set_Pixel_Sizes(face, 0, size) == 0 &&
          FT_Load_Char(face, code, FT_LOAD_RENDER | FT_LOAD_NO_BITMAP | FT_LOAD_TARGET_LIGHT) ==
              0) {
        return face->glyph;
      }
    }
    return nullptr;
  }

 private:
  FT_Face opened(FcPattern* font) {
    const auto [entry, is_new] = faces_.try_emplace(font);
    FcChar8* path = nullptr;
    if (is_new && FcPatternGetString(font, FC_FILE, 0, &path) == FcResultMatch) {
      int index = 0;
      FcPatternGetInteger(font, FC_INDEX, 0, &index);
      FT_New_Face(library_, reinterpret_cast<const char*>(path), index, &entry->second);
    }
    return entry->second;
  }

  FT_Library library_ = nullptr;
  FcFontSet* installed_ = nullptr;
  /// Null for a file that couldn't be opened.
  std::map<FcPattern*, FT_Face> faces_;
};

Font::Font() : faces_(std::make_unique<Faces>()) {}
Font::~Font() = default;

std::optional<Image> Font::render(std::string_view text, int size) {
  struct Placed {
    FcChar32 code;
    int pen;
  };
  std::vector<Placed> characters;
  int width = 0;
  while (!text.empty()) {
    FcChar32 code = 0;
    const int length = FcUtf8ToUcs4(reinterpret_cast<const FcChar8*>(text.data()), &code,
                                    static_cast<int>(text.size()));
    const FT_GlyphSlotRec* glyph =
        length > 0 && !needs_shaping(code) ? faces_->glyph(code, size) : nullptr;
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
