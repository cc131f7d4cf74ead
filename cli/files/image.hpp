#pragma once

// Decoding, encoding and resizing of pictures, through stb.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace falconet::cli {

/// An 8-bit picture in HWC order, with the top row first.
struct Image {
  size_t width = 0;
  size_t height = 0;
  size_t channels = 0;
  std::vector<uint8_t> pixels;
};

/// Whether these are the bytes of a JPEG, PNG or BMP file.
bool is_image(std::string_view bytes);

/// Decodes a picture to grey (1 channel), RGB (3) or RGBA (4), and applies its EXIF orientation.
/// `source` names the file in messages.
Image decode_image(std::string_view bytes, const std::string& source, size_t channels);

/// Whether a path has the extension of a JPEG, PNG or BMP file, in upper or lower case.
bool has_image_extension(const std::string& path);

/// Encodes a picture as JPEG, PNG or BMP, according to the extension of `path`.
std::string encode_image(const Image& image, const std::string& path);

/// Resizes with an antialiased bicubic filter. The aspect ratio isn't kept.
Image resized(Image image, size_t width, size_t height);

}  // namespace falconet::cli
