// PNG, through libpng.

#include <png.h>

#include <array>
#include <cstdio>

#include "files/codecs/codecs.hpp"

namespace falconet::cli {
namespace {

/// Reads with libpng's full interface. Its simplified one corrects gamma, which the libraries that
/// models are trained with don't do.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : unread_(bytes) {
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, leave,
                                 [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  template <class Work>
  void call(const Work& work) {
    if (info == nullptr) throw std::bad_alloc();
    if (!completes(on_error_, work)) throw CodecError(message_.data());
  }

  static void read(png_structp state, png_bytep target, size_t size) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(state))->unread_;
    if (size > unread.size()) png_error(state, "it is cut short");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(target), size));
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  static void leave(png_structp state, png_const_charp message) {
    PngReader& reader = *static_cast<PngReader*>(png_get_error_ptr(state));
    std::snprintf(reader.message_.data(), reader.message_.size(), "%s", message);
    std::longjmp(reader.on_error_, 1);
  }

  std::string_view unread_;
  std::array<char, 256> message_{};
  std::jmp_buf on_error_{};
};

}  // namespace

Image decode_png(const EncodedImage& file) {
  PngReader reader(file.bytes);
  png_structp png = reader.png;
  png_infop info = reader.info;
  int passes = 0;
  reader.call([&] {
    png_set_read_fn(png, &reader, PngReader::read);
    // This skips text and colour profiles, which may inflate to any size.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    const bool has_alpha = (png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA) != 0 ||
                           png_get_valid(png, info, PNG_INFO_tRNS) != 0;
    if (has_alpha) png_set_gray_to_rgb(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  Image image = file.allocate(png_get_image_width(png, info), png_get_image_height(png, info),
                              png_get_channels(png, info));
  reader.call([&] {
    for (int pass = 0; pass < passes; ++pass) {
      for (size_t y = 0; y < image.height; ++y) {
        png_read_row(png, &image.pixels[y * image.width * image.channels], nullptr);
      }
    }
  });
  return image;
}

std::string encode_png(const Image& image) {
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  if (!png_image_write_to_memory(&header, bytes.data(), &size, 0, image.pixels.data(), 0,
                                 nullptr)) {
    throw CodecError(header.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace falconet::cli
