#include "files/exif.hpp"

#include <array>
#include <cstdint>

namespace falconet::cli {
namespace {

/// Indexed by the orientation tag's value, less 1.
constexpr std::array<Orientation, 8> orientations = {{
    {false, false, false},
    {true, false, false},
    {true, true, false},
    {false, true, false},
    {false, false, true},
    {false, true, true},
    {true, true, true},
    {true, false, true},
}};

constexpr std::string_view exif_signature("Exif\0\0", 6);

/// Reads an unsigned integer of `size` bytes. Returns 0 if it lies outside `bytes`.
size_t number_at(std::string_view bytes, uint64_t offset, size_t size, bool big_endian) {
  if (offset + size > bytes.size()) return 0;
  size_t value = 0;
  for (size_t i = 0; i < size; ++i) {
    value =
        value << 8 | static_cast<unsigned char>(bytes[offset + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

/// The TIFF structure in a JPEG's EXIF segment, or nothing.
std::string_view exif_segment(std::string_view file) {
  constexpr size_t exif_marker = 0xffe1, scan_marker = 0xffda, fill = 0xffff;
  if (!file.starts_with("\xff\xd8")) return {};
  for (size_t offset = 2; offset + 4 <= file.size();) {
    const size_t marker = number_at(file, offset, 2, true);
    // Any number of fill bytes may come before a marker, and decoders pass over stray bytes too.
    if (marker == fill || marker <= 0xff00) {
      ++offset;
      continue;
    }
    const size_t length = number_at(file, offset + 2, 2, true);
    if (marker == scan_marker || length < 2) break;
    const std::string_view segment = file.substr(offset + 4, length - 2);
    if (marker == exif_marker && segment.starts_with(exif_signature)) {
      return segment.substr(exif_signature.size());
    }
    offset += 2 + length;
  }
  return {};
}

/// The same for a PNG's eXIf chunk. A chunk is a length, a type, its data and a checksum.
std::string_view exif_chunk(std::string_view file) {
  for (uint64_t offset = 8; offset + 8 <= file.size();) {
    const uint64_t length = number_at(file, offset, 4, true);
    if (file.substr(offset + 4, 4) == "eXIf") return file.substr(offset + 8, length);
    offset += 12 + length;
  }
  return {};
}

/// The same for a WebP's EXIF chunk. A chunk is a type, a length and its data, padded to an even
/// length. Some programs start the data with JPEG's signature.
std::string_view exif_riff_chunk(std::string_view file) {
  for (uint64_t offset = 12; offset + 8 <= file.size();) {
    const uint64_t length = number_at(file, offset + 4, 4, false);
    if (file.substr(offset, 4) == "EXIF") {
      const std::string_view data = file.substr(offset + 8, length);
      return data.substr(data.starts_with(exif_signature) ? exif_signature.size() : 0);
    }
    offset += 8 + length + length % 2;
  }
  return {};
}

}  // namespace

Orientation exif_turn(std::string_view file) {
  constexpr size_t orientation_tag = 0x0112, entry_size = 12, value_offset = 8;
  const std::string_view tiff = file.starts_with("\x89PNG") ? exif_chunk(file)
                                : file.starts_with("RIFF")  ? exif_riff_chunk(file)
                                                            : exif_segment(file);
  const auto number = [&](uint64_t offset, size_t size) {
    return number_at(tiff, offset, size, tiff.starts_with("MM"));
  };
  const uint64_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * entry_size;
    const size_t value = number(entry + value_offset, 2);
    if (number(entry, 2) == orientation_tag && value >= 1 && value <= orientations.size()) {
      return orientations[value - 1];
    }
  }
  return {};
}

}  // namespace falconet::cli
