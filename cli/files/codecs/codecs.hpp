#pragma once

// The picture formats behind image.hpp. Each decoder gives the picture as it is stored, in 1, 3 or
// 4 channels, and each encoder takes one in RGB.

#include <csetjmp>
#include <stdexcept>
#include <string>
#include <string_view>

#include "files/image.hpp"

namespace falconet::cli {

/// What is wrong with a picture. The caller adds the file's name and the remedy.
struct CodecError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The bytes of a picture's file.
struct EncodedImage {
  std::string_view bytes;
  const std::string& source;
  size_t max_pixels;

  /// Makes room for the size that the file's header states. Throws if that is 0 or too large.
  Image allocate(size_t width, size_t height, size_t channels) const;
};

Image decode_jpeg(const EncodedImage& file);
Image decode_png(const EncodedImage& file);
Image decode_webp(const EncodedImage& file);
Image decode_bmp(const EncodedImage& file);

std::string encode_jpeg(const Image& image);
std::string encode_png(const Image& image);
std::string encode_webp(const Image& image);
std::string encode_bmp(const Image& image);

/// The quality of the lossy formats, from 0 to 100. Thin coloured lines and text need a high one.
constexpr int encoding_quality = 92;

/// libjpeg and libpng report an error by a longjmp, since an exception may not pass through C. This
/// returns false if `work` ends in one. `work` must hold no object that has a destructor.
template <class Work>
bool completes(std::jmp_buf& target, const Work& work) {
  if (setjmp(target) != 0) return false;
  work();
  return true;
}

}  // namespace falconet::cli
