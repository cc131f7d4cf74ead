#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "files/image.hpp"

namespace falconet::cli {

/// The system's usual sans-serif font. A character that it lacks comes from any other installed
/// font that has it.
class Font {
 public:
  Font();
  ~Font();

  /// Renders one line of UTF-8 text, `size` pixels to the em, as an image of one channel in which
  /// 255 is ink. Returns nothing if no font has one of the characters, or if their script needs
  /// letters to be joined or reordered, as Arabic and Devanagari do.
  std::optional<Image> render(std::string_view text, int size);

 private:
  class Faces;
  std::unique_ptr<Faces> faces_;
};

}  // namespace falconet::cli
