// JPEG, through libjpeg-turbo.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "files/codecs/codecs.hpp"

namespace falconet::cli {
namespace {

/// Encoders write about ten scans. Each costs a pass over the picture, however short it is, so a
/// small file with thousands of them would take minutes.
constexpr int max_jpeg_scans = 500;

/// A jpeg_compress_struct or jpeg_decompress_struct whose errors become exceptions.
template <class State>
class JpegCodec {
 public:
  JpegCodec() {
    state.err = jpeg_std_error(&errors_);
    state.client_data = &on_error_;
    errors_.error_exit = leave;
    errors_.emit_message = refuse_lost_pixels;
  }
  JpegCodec(const JpegCodec&) = delete;
  JpegCodec& operator=(const JpegCodec&) = delete;
  ~JpegCodec() { jpeg_destroy(common()); }

  template <class Work>
  void call(const Work& work) {
    if (completes(on_error_, work)) return;
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(common(), message.data());
    throw CodecError(message.data());
  }

  State state{};

 private:
  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(&state); }

  static void leave(j_common_ptr codec) {
    std::longjmp(*static_cast<std::jmp_buf*>(codec->client_data), 1);
  }

  /// After these warnings libjpeg would make up the missing pixels. The others, such as that of
  /// stray bytes between segments, are common in files from cameras and harmless.
  static void refuse_lost_pixels(j_common_ptr codec, int /*level*/) {
    const int code = codec->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC) {
      leave(codec);
    }
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
};

void limit_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > max_jpeg_scans) {
    ERREXIT1(codec, JERR_BAD_SCAN_SCRIPT, max_jpeg_scans);
  }
}

/// Converts CMYK to opaque RGBA in place. Files store each ink inverted, as Photoshop does.
void inks_to_rgba(Image& image) {
  for (size_t i = 0; i < image.pixels.size(); i += 4) {
    uint8_t* pixel = &image.pixels[i];
    for (size_t c = 0; c < 3; ++c) pixel[c] = (pixel[c] * pixel[3] + 127) / 255;
    pixel[3] = 255;
  }
}

}  // namespace

Image decode_jpeg(const EncodedImage& file) {
  JpegCodec<jpeg_decompress_struct> codec;
  jpeg_decompress_struct& state = codec.state;
  jpeg_progress_mgr monitor{.progress_monitor = limit_scans};
  codec.call([&] {
    jpeg_create_decompress(&state);
    state.progress = &monitor;
    jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(file.bytes.data()),
                 file.bytes.size());
    jpeg_read_header(&state, TRUE);
    jpeg_calc_output_dimensions(&state);
  });
  if (state.out_color_space == JCS_UNKNOWN) throw CodecError("it isn't grey, RGB or CMYK");
  Image image = file.allocate(state.output_width, state.output_height, state.output_components);
  codec.call([&] {
    jpeg_start_decompress(&state);
    while (state.output_scanline < state.output_height) {
      JSAMPROW row = &image.pixels[state.output_scanline * image.width * image.channels];
      jpeg_read_scanlines(&state, &row, 1);
    }
  });
  if (state.out_color_space == JCS_CMYK) inks_to_rgba(image);
  return image;
}

std::string encode_jpeg(const Image& image) {
  struct Output {
    unsigned char* data = nullptr;
    unsigned long size = 0;
  } output;
  JpegCodec<jpeg_compress_struct> codec;
  jpeg_compress_struct& state = codec.state;
  codec.call([&] {
    jpeg_create_compress(&state);
    state.image_width = static_cast<JDIMENSION>(image.width);
    state.image_height = static_cast<JDIMENSION>(image.height);
    state.input_components = 3;
    state.in_color_space = JCS_RGB;
    jpeg_set_defaults(&state);
    jpeg_set_quality(&state, encoding_quality, TRUE);
    // Colour at half the resolution would smear the boxes.
    state.comp_info[0].h_samp_factor = state.comp_info[0].v_samp_factor = 1;
    jpeg_mem_dest(&state, &output.data, &output.size);
    jpeg_start_compress(&state, TRUE);
    while (state.next_scanline < state.image_height) {
      auto* row = const_cast<JSAMPROW>(&image.pixels[state.next_scanline * image.width * 3]);
      jpeg_write_scanlines(&state, &row, 1);
    }
    jpeg_finish_compress(&state);
  });
  // Only now is the buffer ours to free: until the end, libjpeg moves it as it grows.
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(output.data, std::free);
  return {reinterpret_cast<const char*>(output.data), output.size};
}

}  // namespace falconet::cli
