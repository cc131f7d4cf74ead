// Resizing of decoded pictures, through stb_image_resize, which is compiled in.

#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb/stb_image_resize.h>

#include "files/image.hpp"
#include "message.hpp"

namespace falconet::cli {

Image resized(Image image, size_t width, size_t height) {
  if (image.width == width && image.height == height) return image;
  if (width * height > max_image_pixels) {
    fail("can't resize an image to ", width, " x ", height, ": the limit is ", max_image_pixels,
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
