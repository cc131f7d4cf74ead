#include "files/image.hpp"

#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>
#include <stb/stb_image_write.h>

#include <climits>
#include <cstring>
#include <memory>

#include <cerrno>
#include "files/exif.hpp"
#include "files/file.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

/// This is more than any camera gives, and small enough for stb, which counts bytes in an int.
constexpr size_t max_pixels = 500'000'000;

bool is_bmp(std::string_view bytes) { return bytes.starts_with("BM"); }

/// Throws for a truncated BMP file, whose missing rows stb would silently fill with black.
void check_bmp_length(std::string_view bytes, const std::string& source, size_t width,
                      size_t height) {
  const auto field = [&](size_t offset, size_t size) {
    size_t value = 0;
    if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), size, offset);
    return value;
  };
  const bool has_short_header = field(14, 4) == 12;
  const size_t row_bits = width * field(has_short_header ? 24 : 28, 2);
  const size_t padded_row = (row_bits + 31) / 32 * 4;
  if (bytes.size() + padded_row < field(10, 4) + height * padded_row + (row_bits + 7) / 8) {
    fail(source, " is cut short: it has too few bytes for ", width, " x ", height, " pixels");
  }
}

Image upright(const uint8_t* stored, size_t width, size_t height, size_t channels,
              Orientation orientation) {
  Image image{orientation.transpose ? height : width, orientation.transpose ? width : height,
              channels, std::vector<uint8_t>(width * height * channels)};
  for (size_t y = 0; y < height; ++y) {
    for (size_t x = 0; x < width; ++x) {
      const size_t column = orientation.mirror_columns ? width - 1 - x : x;
      const size_t row = orientation.mirror_rows ? height - 1 - y : y;
      const size_t place = orientation.transpose ? column * height + row : row * width + column;
      std::memcpy(&image.pixels[place * channels], stored + (y * width + x) * channels, channels);
    }
  }
  return image;
}

/// Reports why stb failed. The caller must clear `errno` before calling stb, which doesn't always
/// give a reason when malloc fails.
[[noreturn]] void fail_to_decode(const std::string& source) {
  if (errno == ENOMEM) {
    fail("memory ran out while decoding ", source, ": free some, or use a smaller image");
  }
  const char* cause = stbi_failure_reason();
  fail(source, " is a damaged or unusual image (", cause != nullptr ? cause : "no cause is known",
       "): save it again as an ordinary JPEG or PNG");
}

}  // namespace

bool is_image(std::string_view bytes) {
  return bytes.starts_with("\xff\xd8") || bytes.starts_with("\x89PNG") || is_bmp(bytes);
}

Image decode_image(std::string_view bytes, const std::string& source, size_t channels) {
  if (bytes.size() > INT_MAX) fail(source, " is too large: an image file has at most 2 GiB");
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const auto size = static_cast<int>(bytes.size());
  int width = 0, height = 0, stored_channels = 0;
  errno = 0;
  if (!stbi_info_from_memory(data, size, &width, &height, &stored_channels)) fail_to_decode(source);
  // A BMP that is stored from the top down states a negative height.
  const size_t columns = std::abs(int64_t{width}), rows = std::abs(int64_t{height});
  if (columns * rows == 0 || columns * rows > max_pixels) {
    fail(source, " has ", columns, " x ", rows, " pixels, but an image has 1 to ", max_pixels);
  }
  if (is_bmp(bytes)) check_bmp_length(bytes, source, columns, rows);
  errno = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> stored(
      stbi_load_from_memory(data, size, &width, &height, &stored_channels,
                            static_cast<int>(channels)),
      stbi_image_free);
  if (!stored) fail_to_decode(source);
  return upright(stored.get(), width, height, channels, exif_turn(bytes));
}

bool has_image_extension(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == ".jpg" || extension == ".jpeg" || extension == ".png" || extension == ".bmp";
}

std::string encode_image(const Image& image, const std::string& path) {
  constexpr int jpeg_quality = 92, max_jpeg_side = 65535;
  std::string bytes;
  const auto append = [](void* target, void* data, int size) {
    static_cast<std::string*>(target)->append(static_cast<const char*>(data), size);
  };
  const auto width = static_cast<int>(image.width), height = static_cast<int>(image.height);
  const auto channels = static_cast<int>(image.channels);
  const uint8_t* pixels = image.pixels.data();
  const std::string extension = extension_of(path);
  errno = 0;
  if (extension == ".png") {
    stbi_write_png_to_func(append, &bytes, width, height, channels, pixels, 0);
  } else if (extension == ".bmp") {
    stbi_write_bmp_to_func(append, &bytes, width, height, channels, pixels);
  } else if (std::max(width, height) <= max_jpeg_side) {
    stbi_write_jpg_to_func(append, &bytes, width, height, channels, pixels, jpeg_quality);
  }
  if (bytes.empty() && errno == ENOMEM) throw std::bad_alloc();
  if (bytes.empty()) fail("can't write ", path, ": ", width, " x ", height, " pixels are too many");
  return bytes;
}

Image resized(Image image, size_t width, size_t height) {
  if (image.width == width && image.height == height) return image;
  if (width * height > max_pixels) {
    fail("can't resize an image to ", width, " x ", height, ": the limit is ", max_pixels,
         " pixels");
  }
  Image result{width, height, image.channels,
               std::vector<uint8_t>(width * height * image.channels)};
  const auto narrow = [](size_t extent) { return static_cast<int>(extent); };
  if (!stbir_resize_uint8_generic(
          image.pixels.data(), narrow(image.width), narrow(image.height), 0, result.pixels.data(),
          narrow(width), narrow(height), 0, narrow(image.channels), STBIR_ALPHA_CHANNEL_NONE, 0,
          STBIR_EDGE_CLAMP, STBIR_FILTER_CATMULLROM, STBIR_COLORSPACE_LINEAR, nullptr)) {
    throw std::bad_alloc();
  }
  return result;
}

}  // namespace falconet::cli
