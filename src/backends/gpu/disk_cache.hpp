#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/digest.hpp"

namespace falconet::gpu {

/// Stores the compiled programs and tuning results of one device and driver, in a file for each
/// key. Several processes may share it. A damaged entry counts as missing, and an entry that can't
/// be written is dropped.
class DiskCache {
 public:
  /// The cache lies in $FALCONET_CACHE, $XDG_CACHE_HOME/falconet or ~/.cache/falconet. `owner`
  /// describes the device and driver, and selects their subfolder.
  explicit DiskCache(std::string_view owner);

  std::optional<std::string> read(const Digest& key) const;
  /// Returns whether the entry was stored.
  bool write(const Digest& key, std::string_view contents) const;

  /// Empty if the cache is turned off.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
};

}  // namespace falconet::gpu
