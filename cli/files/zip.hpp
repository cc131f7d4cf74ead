#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct zip;

namespace falconet::cli {

/// A zip archive in memory, which may follow other data, as in a TFLite model.
class ZipReader {
 public:
  /// `bytes` must outlive it. `source` names the file in messages.
  ZipReader(std::string_view bytes, std::string source);

  size_t size() const;
  std::string name(size_t index) const;
  std::optional<size_t> find(const std::string& name) const;

  /// Checks the CRC, and doesn't trust the size that the archive states.
  std::string read(size_t index, size_t max_bytes = SIZE_MAX) const;

 private:
  std::string source_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

struct ZipMember {
  std::string name;
  std::string bytes;
};

/// The bytes of an archive, without compression.
std::string to_zip(std::vector<ZipMember> members);

}  // namespace falconet::cli
