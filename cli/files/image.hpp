#pragma once

// Decoding and encoding of pictures.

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

/// This is more than any camera gives, and small enough that an int can count the bytes.
constexpr size_t max_image_pixels = 500'000'000;

/// Whether these are the bytes of a JPEG, PNG, WebP or BMP file. The first 12 are enough.
bool is_image(std::string_view bytes);

/// Decodes a picture to grey (1 channel), RGB (3) or RGBA (4), and applies its EXIF orientation.
/// `source` names the file in messages.
Image decode_image(std::string_view bytes, const std::string& source, size_t channels,
                   size_t max_pixels = max_image_pixels);

/// Whether a path has the extension of a JPEG, PNG, WebP or BMP file, in upper or lower case.
bool has_image_extension(const std::string& path);

/// Encodes a picture in RGB as JPEG, PNG, WebP or BMP, according to the extension of `path`.
std::string encode_image(const Image& image, const std::string& path);

/// A colour's luma, with the weights of BT.601.
inline uint8_t grey_of(uint8_t red, uint8_t green, uint8_t blue) {
  return (77 * red + 150 * green + 29 * blue) >> 8;
}

/// Converts between grey, RGB and RGBA. Alpha is dropped, or added as opaque.
Image with_channels(Image image, size_t channels);

}  // namespace falconet::cli
