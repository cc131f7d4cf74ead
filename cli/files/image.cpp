#include "files/image.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "files/codecs/codecs.hpp"
#include "files/exif.hpp"
#include "files/file.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

struct ImageFormat {
  std::array<std::string_view, 2> extensions;
  /// How a file starts. A '?' stands for any byte.
  std::string_view signature;
  Image (*decode)(const EncodedImage&);
  std::string (*encode)(const Image&);
};

constexpr std::array<ImageFormat, 4> image_formats = {{
    {{".jpg", ".jpeg"}, "\xff\xd8", decode_jpeg, encode_jpeg},
    {{".png"}, "\x89PNG", decode_png, encode_png},
    {{".webp"}, "RIFF????WEBP", decode_webp, encode_webp},
    {{".bmp"}, "BM", decode_bmp, encode_bmp},
}};

const ImageFormat* format_of_bytes(std::string_view bytes) {
  const auto matches = [](char wanted, char found) { return wanted == '?' || wanted == found; };
  for (const ImageFormat& format : image_formats) {
    const std::string_view start = bytes.substr(0, format.signature.size());
    if (std::ranges::equal(format.signature, start, matches)) return &format;
  }
  return nullptr;
}

const ImageFormat* format_of_path(const std::string& path) {
  const std::string extension = extension_of(path);
  for (const ImageFormat& format : image_formats) {
    if (!extension.empty() && std::ranges::count(format.extensions, extension) > 0) return &format;
  }
  return nullptr;
}

Image upright(Image stored, Orientation orientation) {
  if (orientation == Orientation()) return stored;
  const size_t width = stored.width, height = stored.height, channels = stored.channels;
  Image image{orientation.transpose ? height : width, orientation.transpose ? width : height,
              channels, std::vector<uint8_t>(stored.pixels.size())};
  for (size_t y = 0; y < height; ++y) {
    for (size_t x = 0; x < width; ++x) {
      const size_t column = orientation.mirror_columns ? width - 1 - x : x;
      const size_t row = orientation.mirror_rows ? height - 1 - y : y;
      const size_t place = orientation.transpose ? column * height + row : row * width + column;
      std::memcpy(&image.pixels[place * channels], &stored.pixels[(y * width + x) * channels],
                  channels);
    }
  }
  return image;
}

}  // namespace

Image EncodedImage::allocate(size_t width, size_t height, size_t channels) const {
  if (width == 0 || height == 0 || width > max_pixels / height) {
    fail(source, " has ", width, " x ", height, " pixels, but an image has 1 to ", max_pixels);
  }
  return {width, height, channels, std::vector<uint8_t>(width * height * channels)};
}

bool is_image(std::string_view bytes) { return format_of_bytes(bytes) != nullptr; }

bool has_image_extension(const std::string& path) { return format_of_path(path) != nullptr; }

Image with_channels(Image image, size_t channels) {
  if (image.channels == channels) return image;
  const size_t count = image.width * image.height, step = image.channels == 1 ? 0 : 1;
  Image result{image.width, image.height, channels, std::vector<uint8_t>(count * channels, 255)};
  for (size_t i = 0; i < count; ++i) {
    const uint8_t* from = &image.pixels[i * image.channels];
    uint8_t* to = &result.pixels[i * channels];
    if (channels == 1) {
      to[0] = grey_of(from[0], from[1], from[2]);
    } else {
      for (size_t c = 0; c < 3; ++c) to[c] = from[c * step];
    }
  }
  return result;
}

Image decode_image(std::string_view bytes, const std::string& source, size_t channels,
                   size_t max_pixels) {
  const ImageFormat* format = format_of_bytes(bytes);
  if (format == nullptr) fail(source, " isn't a JPEG, PNG, WebP or BMP image");
  try {
    return upright(with_channels(format->decode({bytes, source, max_pixels}), channels),
                   exif_turn(bytes));
  } catch (const CodecError& error) {
    fail(source, " is a damaged or unusual image (", error.what(),
         "): save it again as an ordinary JPEG or PNG");
  } catch (const std::bad_alloc&) {
    fail("memory ran out while decoding ", source, ": free some, or use a smaller image");
  }
}

std::string encode_image(const Image& image, const std::string& path) {
  const ImageFormat* format = format_of_path(path);
  if (format == nullptr) fail("can't write ", path, ": name it .png, .jpg, .webp or .bmp");
  try {
    return image.channels == 3 ? format->encode(image) : format->encode(with_channels(image, 3));
  } catch (const CodecError& error) {
    fail("can't write ", path, ", of ", image.width, " x ", image.height,
         " pixels: ", error.what());
  }
}

}  // namespace falconet::cli
