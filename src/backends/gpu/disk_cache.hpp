#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/digest.hpp"

namespace falconet::gpu {

/// Programs and tuning results of one device and driver, a file for each. Processes may share it.
/// An entry that is damaged counts as missing, and one that can't be written is dropped.
class DiskCache {
 public:
  /// Lies in $FALCONET_CACHE, $XDG_CACHE_HOME/falconet or ~/.cache/falconet. `owner` describes the
  /// device and driver.
  explicit DiskCache(std::string_view owner);

  std::optional<std::string> read(const Digest& key) const;
  /// Whether it was stored.
  bool write(const Digest& key, std::string_view contents) const;

  /// Empty if the cache is turned off.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
};

}  // namespace falconet::gpu
