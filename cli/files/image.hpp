#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// Rows from the top, each with its pixels' channels side by side.
struct Image {
  size_t width = 0;
  size_t height = 0;
  size_t channels = 0;
  std::vector<uint8_t> pixels;
};

/// Whether these are the bytes of a JPEG, PNG or BMP file.
bool is_image(std::string_view bytes);

/// The picture as a viewer shows it, turned as its EXIF data says, in grey (1 channel), RGB (3) or
/// RGBA (4). `source` names the file in messages.
Image decode_image(std::string_view bytes, const std::string& source, size_t channels);

/// Whether a path ends as that of a JPEG, PNG or BMP file does, in any letter case.
bool has_image_extension(const std::string& path);

/// The bytes of a JPEG, PNG or BMP file, whichever `path` ends as.
std::string encode_image(const Image& image, const std::string& path);

/// Stretches with a bicubic filter, which averages every pixel in when it shrinks.
Image resized(Image image, size_t width, size_t height);

}  // namespace falconet::cli
