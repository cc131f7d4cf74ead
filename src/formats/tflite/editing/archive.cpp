#include "formats/tflite/editing/archive.hpp"

#include "base/error.hpp"
#include "formats/packed_files.hpp"

namespace falconet::tflite {
namespace {

// The signatures of the records, from PKWARE's APPNOTE.
constexpr uint32_t local_signature = 0x04034B50;
constexpr uint32_t central_signature = 0x02014B50;
constexpr uint32_t end_signature = 0x06054B50;

constexpr int needed_version = 20;
constexpr int utf8_flag = 0x800;
/// 1 January 1980, the earliest date, so that equal models make equal files.
constexpr int earliest_date = 0x21;

/// Appends each number in little-endian order. The second of a pair is its size.
void append_numbers(std::string& bytes, std::initializer_list<std::pair<size_t, int>> numbers) {
  for (const auto& [number, size] : numbers) {
    if (number >> (8 * size) != 0) {
      unsupported("a TFLite file of 4 GB or more can't be written with labels or other files");
    }
    for (int i = 0; i < size; ++i) bytes += static_cast<char>(number >> (8 * i));
  }
}

/// The fields that a member's two headers share.
void append_description(std::string& bytes, const PackedFile& file) {
  append_numbers(bytes, {{needed_version, 2}, {utf8_flag, 2}, {file.method, 2}});
  append_numbers(bytes, {{0, 2}, {earliest_date, 2}, {file.crc, 4}});
  append_numbers(bytes, {{file.data.size(), 4}, {file.size, 4}, {file.name.size(), 2}, {0, 2}});
}

}  // namespace

PackedFile PackedFile::stored(std::string name, std::string_view contents) {
  return {std::move(name), Bytes::copy_of(contents.data(), contents.size()), 0, crc32_of(contents),
          static_cast<uint32_t>(contents.size())};
}

std::vector<PackedFile> read_archive(const Bytes& file) {
  const PackedFiles archive({file.as<char>(), file.size()});
  std::vector<PackedFile> files;
  size_t total = 0;
  for (const PackedFiles::Entry& entry : archive.entries()) {
    total += entry.stored.size();
    require(total <= file.size(), "the files in the archive at the end of the model overlap");
    files.push_back({std::string(entry.name),
                     file.slice(entry.stored.data() - file.as<char>(), entry.stored.size()),
                     static_cast<int>(entry.method), static_cast<uint32_t>(entry.checksum),
                     static_cast<uint32_t>(entry.size)});
  }
  return files;
}

std::string write_archive(const std::vector<PackedFile>& files, size_t start) {
  if (files.empty()) return {};
  std::string members;
  std::string directory;
  for (const PackedFile& file : files) {
    append_numbers(directory, {{central_signature, 4}, {needed_version, 2}});
    append_description(directory, file);
    // No comment, the first disk, and no attributes.
    append_numbers(directory, {{0, 2}, {0, 2}, {0, 2}, {0, 4}, {start + members.size(), 4}});
    directory += file.name;

    append_numbers(members, {{local_signature, 4}});
    append_description(members, file);
    members.append(file.name).append(file.data.as<char>(), file.data.size());
  }
  std::string archive = members + directory;
  append_numbers(archive, {{end_signature, 4}, {0, 4}, {files.size(), 2}, {files.size(), 2}});
  append_numbers(archive, {{directory.size(), 4}, {start + members.size(), 4}, {0, 2}});
  return archive;
}

}  // namespace falconet::tflite
