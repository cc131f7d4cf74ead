#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct zip;
struct zip_file;

namespace falconet::cli {

/// A zip archive, which may follow other data, as in a TFLite model.
class ZipReader {
 public:
  /// `bytes` must outlive it. `source` names the file in messages.
  ZipReader(std::string_view bytes, std::string source);

  /// Reads from the file as it needs to.
  explicit ZipReader(const std::string& path);

  size_t size() const;
  std::string name(size_t index) const;

  /// Checks the CRC, and doesn't trust the size that the archive states.
  std::string read(size_t index) const;

 private:
  friend class ZipCursor;

  std::string source_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

/// Reads parts of one member of an archive. A compressed member is inflated afresh whenever a part
/// lies before the last, so go forwards.
class ZipCursor {
 public:
  /// `archive` must outlive it.
  ZipCursor(const ZipReader& archive, size_t index);

  /// Returns fewer than `count` bytes at the member's end.
  std::string read(uint64_t offset, uint64_t count);

  /// Names the member in messages.
  const std::string& source() const { return source_; }

 private:
  zip* archive_;
  size_t index_;
  std::string source_;
  bool is_compressed_ = true;
  std::unique_ptr<zip_file, int (*)(zip_file*)> file_;
  uint64_t position_ = 0;
};

struct ZipMember {
  std::string name;
  std::string bytes;
};

/// The bytes of an archive, without compression.
std::string to_zip(std::vector<ZipMember> members);

}  // namespace falconet::cli
