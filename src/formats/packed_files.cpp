// The offsets here are those of the zip format's three kinds of header.

#include "formats/packed_files.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "formats/inflate.hpp"

namespace falconet {
namespace {

constexpr size_t end_record_size = 22;
constexpr size_t max_comment_size = 0xFFFF;

void expect_whole_archive(bool holds) {
  require(holds, "the archive at the end of the model is damaged");
}

std::string_view part_of(std::string_view bytes, size_t offset, size_t size) {
  expect_whole_archive(offset <= bytes.size() && size <= bytes.size() - offset);
  return bytes.substr(offset, size);
}

size_t little_endian(std::string_view bytes, size_t offset, size_t size) {
  size_t value = 0;
  const std::string_view digits = part_of(bytes, offset, size);
  for (size_t i = 0; i < size; ++i) value |= size_t{static_cast<uint8_t>(digits[i])} << 8 * i;
  return value;
}

/// The position of the record that ends an archive, which only its comment may follow.
size_t find_end_record(std::string_view file) {
  for (size_t comment = 0; comment <= max_comment_size; ++comment) {
    if (file.size() < end_record_size + comment) break;
    const size_t at = file.size() - end_record_size - comment;
    if (file.substr(at, 4) == "PK\5\6" && little_endian(file, at + 20, 2) == comment) return at;
  }
  return std::string_view::npos;
}

}  // namespace

uint32_t crc32_of(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320U;
  }
  return ~crc;
}

PackedFiles::PackedFiles(std::string_view model) {
  const size_t end = find_end_record(model);
  if (end == std::string_view::npos) return;
  const size_t directory_size = little_endian(model, end + 12, 4);
  const size_t directory_offset = little_endian(model, end + 16, 4);
  expect_whole_archive(directory_size <= end && directory_offset <= end - directory_size);
  // Offsets count from the start of the file, or from the archive's if that was made apart.
  const std::string_view archive = model.substr(end - directory_size - directory_offset);
  std::string_view directory = archive.substr(directory_offset, directory_size);
  while (!directory.empty()) {
    const auto field = [&](size_t at, size_t size) { return little_endian(directory, at, size); };
    const size_t header = field(42, 4);
    expect_whole_archive(directory.starts_with("PK\1\2") &&
                         part_of(archive, header, 4) == "PK\3\4");
    const size_t data = header + 30 + little_endian(archive, header + 26, 2) +
                        little_endian(archive, header + 28, 2);
    entries_.push_back({.name = part_of(directory, 46, field(28, 2)),
                        .method = field(10, 2),
                        .checksum = field(16, 4),
                        .size = field(24, 4),
                        .stored = part_of(archive, data, field(20, 4))});
    directory.remove_prefix(
        part_of(directory, 0, 46 + field(28, 2) + field(30, 2) + field(32, 2)).size());
  }
}

const PackedFiles::Entry* PackedFiles::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found != entries_.end() ? &*found : nullptr;
}

std::string PackedFiles::Entry::read(size_t max_size) const {
  constexpr size_t uncompressed = 0, deflated = 8;
  try {
    require(size <= max_size, "it has {} bytes, and the limit is {}", size, max_size);
    require(method == uncompressed || method == deflated, "it is compressed, but not by deflate");
    std::string contents = method == deflated ? inflate(stored, size) : std::string(stored);
    require(contents.size() == size && crc32_of(contents) == checksum, "it is damaged");
    return contents;
  } catch (const Error& error) {
    fail(error.kind(), "{} in the model's archive can't be read: {}", name, error.what());
  }
}

}  // namespace falconet
