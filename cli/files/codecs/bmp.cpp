// Uncompressed BMP, with a palette or with 16, 24 or 32 bits a pixel.

#include <array>
#include <bit>
#include <cstdlib>

#include "files/codecs/codecs.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

/// The sizes of the file's header, and of the two oldest versions of the header that follows it.
constexpr size_t bmp_file_header = 14, bmp_core_header = 12, bmp_info_header = 40;

/// The compression methods that store plain pixels. The last two state their channels' bit masks.
constexpr uint32_t bmp_plain = 0, bmp_bit_fields = 3, bmp_alpha_bit_fields = 6;

using ChannelMasks = std::array<uint32_t, 4>;

uint32_t little_endian_at(std::string_view bytes, size_t offset, size_t size) {
  if (offset + size > bytes.size()) throw CodecError("it is cut short");
  uint32_t value = 0;
  while (size-- > 0) value = value << 8 | static_cast<unsigned char>(bytes[offset + size]);
  return value;
}

struct BmpHeader {
  size_t width = 0;
  size_t height = 0;
  bool is_top_down = false;
  size_t bits = 0;
  std::string_view palette;
  size_t palette_entry = 0;
  /// Where red, green, blue and alpha lie in a pixel or in an entry of the palette.
  ChannelMasks masks = {0xff0000, 0xff00, 0xff, 0};
  std::string_view rows;

  uint64_t row_size() const { return (uint64_t{width} * bits + 31) / 32 * 4; }
};

BmpHeader read_bmp_header(std::string_view bytes) {
  const auto field = [&](size_t offset, size_t size) {
    return little_endian_at(bytes, offset, size);
  };
  const size_t start = field(10, 4), size = field(14, 4);
  const bool is_core = size == bmp_core_header;
  if (!is_core && size < bmp_info_header) throw CodecError("its header is of an unknown kind");
  if (start < uint64_t{bmp_file_header} + size) throw CodecError("its pixels overlap its header");
  if (start > bytes.size()) throw CodecError("it is cut short");
  const int64_t height = static_cast<int32_t>(is_core ? field(20, 2) : field(22, 4));
  BmpHeader header{.width = field(18, is_core ? 2 : 4),
                   .height = static_cast<size_t>(std::abs(height)),
                   .is_top_down = height < 0,
                   .bits = field(is_core ? 24 : 28, 2),
                   .palette = bytes.substr(0, start).substr(bmp_file_header + size),
                   .palette_entry = is_core ? size_t{3} : size_t{4},
                   .rows = bytes.substr(start)};
  if (header.bits != 24 && (!std::has_single_bit(header.bits) || header.bits > 32)) {
    throw CodecError(concat("it has ", header.bits, " bits a pixel"));
  }
  const uint32_t method = is_core ? bmp_plain : field(30, 4);
  if (method == bmp_bit_fields || method == bmp_alpha_bit_fields) {
    const bool has_alpha = method == bmp_alpha_bit_fields || size >= bmp_info_header + 16;
    header.masks = {field(54, 4), field(58, 4), field(62, 4), has_alpha ? field(66, 4) : 0};
  } else if (method != bmp_plain) {
    throw CodecError("it is a compressed BMP");
  } else if (header.bits == 16) {
    header.masks = {0x7c00, 0x03e0, 0x001f, 0};
  } else if (header.bits == 32) {
    header.masks[3] = 0xff000000;
  }
  return header;
}

uint32_t bmp_colour_at(const BmpHeader& header, std::string_view row, uint64_t x) {
  const size_t bits = header.bits;
  if (bits > 8) return little_endian_at(row, x * bits / 8, bits / 8);
  const size_t index =
      little_endian_at(row, x * bits / 8, 1) >> (8 - bits - x * bits % 8) & ((1u << bits) - 1);
  if (index >= header.palette.size() / header.palette_entry) {
    throw CodecError("a colour is missing from its palette");
  }
  return little_endian_at(header.palette, index * header.palette_entry, 3);
}

/// The bits of `colour` under `mask`, scaled to the range from 0 to 255.
uint8_t channel_of(uint32_t colour, uint32_t mask) {
  return mask == 0 ? 0 : (uint64_t{colour & mask} * 255 + mask / 2) / mask;
}

}  // namespace

Image decode_bmp(const EncodedImage& file) {
  const BmpHeader header = read_bmp_header(file.bytes);
  // Some programs leave out the padding of the last row, so the last row is checked as it is read.
  if (header.width > 0 && header.height > header.rows.size() / header.row_size() + 1) {
    throw CodecError("it is cut short");
  }
  Image image = file.allocate(header.width, header.height, header.masks[3] != 0 ? 4 : 3);
  uint8_t* target = image.pixels.data();
  uint32_t bits_seen = 0;
  for (size_t y = 0; y < image.height; ++y) {
    const size_t stored = header.is_top_down ? y : image.height - 1 - y;
    const std::string_view row = header.rows.substr(stored * header.row_size());
    for (size_t x = 0; x < image.width; ++x) {
      const uint32_t colour = bmp_colour_at(header, row, x);
      bits_seen |= colour;
      for (size_t c = 0; c < image.channels; ++c) *target++ = channel_of(colour, header.masks[c]);
    }
  }
  // An alpha that is zero throughout is only padding.
  if (image.channels == 4 && (bits_seen & header.masks[3]) == 0) {
    for (size_t i = 3; i < image.pixels.size(); i += 4) image.pixels[i] = 255;
  }
  return image;
}

std::string encode_bmp(const Image& image) {
  constexpr size_t start = bmp_file_header + bmp_info_header;
  const size_t row_size = BmpHeader{.width = image.width, .bits = 24}.row_size();
  std::string bytes = "BM";
  bytes.resize(start + image.height * row_size);
  const auto set = [&](size_t offset, size_t value) {
    for (size_t i = 0; i < 4; ++i) bytes[offset + i] = static_cast<char>(value >> 8 * i);
  };
  set(2, bytes.size());
  set(10, start);
  set(14, bmp_info_header);
  set(18, image.width);
  set(22, image.height);
  set(26, 1);  // Planes.
  set(28, 24);
  const uint8_t* pixel = image.pixels.data();
  for (size_t y = image.height; y-- > 0;) {
    char* target = &bytes[start + y * row_size];
    for (size_t x = 0; x < image.width; ++x, pixel += 3) {
      for (size_t c = 3; c-- > 0;) *target++ = static_cast<char>(pixel[c]);
    }
  }
  return bytes;
}

}  // namespace falconet::cli
