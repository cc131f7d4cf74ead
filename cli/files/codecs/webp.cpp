// WebP, through libwebp.

#include <webp/decode.h>
#include <webp/encode.h>

#include <memory>

#include "files/codecs/codecs.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

void check_webp(VP8StatusCode status) {
  if (status == VP8_STATUS_OK) return;
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  throw CodecError(status == VP8_STATUS_NOT_ENOUGH_DATA ? "it is cut short"
                                                        : "its compressed data is invalid");
}

}  // namespace

Image decode_webp(const EncodedImage& file) {
  const auto* data = reinterpret_cast<const uint8_t*>(file.bytes.data());
  WebPDecoderConfig config;
  if (!WebPInitDecoderConfig(&config))
    fail("libwebp isn't the version that Falconet was built for");
  check_webp(WebPGetFeatures(data, file.bytes.size(), &config.input));
  if (config.input.has_animation) throw CodecError("it is an animation");
  Image image =
      file.allocate(config.input.width, config.input.height, config.input.has_alpha ? 4 : 3);
  config.output.colorspace = config.input.has_alpha ? MODE_RGBA : MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {image.pixels.data(), static_cast<int>(image.width * image.channels),
                          image.pixels.size()};
  check_webp(WebPDecode(data, file.bytes.size(), &config));
  return image;
}

std::string encode_webp(const Image& image) {
  if (image.width > WEBP_MAX_DIMENSION || image.height > WEBP_MAX_DIMENSION) {
    throw CodecError(concat("a side of a WebP image has at most ", WEBP_MAX_DIMENSION, " pixels"));
  }
  const auto width = static_cast<int>(image.width), height = static_cast<int>(image.height);
  uint8_t* data = nullptr;
  const size_t size =
      WebPEncodeRGB(image.pixels.data(), width, height, 3 * width, encoding_quality, &data);
  const std::unique_ptr<uint8_t, decltype(&WebPFree)> owner(data, WebPFree);
  if (size == 0) throw CodecError("libwebp couldn't encode it");
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace falconet::cli
