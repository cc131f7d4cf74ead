#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace falconet {

/// The checksum of a file in a zip archive.
std::uint32_t crc32_of(std::string_view bytes);

/// The zip archive at the end of a TFLite model, which holds its labels or its exporter's metadata.
class PackedFiles {
 public:
  /// `model` must outlive this. There are no files if it doesn't end in an archive. Throws Error if
  /// the archive is damaged.
  explicit PackedFiles(std::string_view model);

  struct Entry {
    std::string_view name;
    size_t method = 0;
    size_t checksum = 0;
    size_t size = 0;
    std::string_view stored;

    /// Throws Error if the file is damaged, or is longer than `max_size`.
    std::string read(size_t max_size) const;
  };

  const std::vector<Entry>& entries() const { return entries_; }
  /// Null if there is no such file.
  const Entry* find(std::string_view name) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace falconet
