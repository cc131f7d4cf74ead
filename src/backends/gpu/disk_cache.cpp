// An entry is a digest of its key and contents, in hexadecimal, and then the contents.

#include "backends/gpu/disk_cache.hpp"

#include <fstream>

#include "base/error.hpp"
#include "platform/paths.hpp"
#include "platform/process.hpp"
#include "platform/replace_file.hpp"

namespace falconet::gpu {
namespace {

namespace fs = std::filesystem;

constexpr size_t seal_size = 32;
constexpr uintmax_t largest_entry = 256 << 20;

std::string seal(Digest key, std::string_view contents) { return key.mix(contents).hexadecimal(); }

fs::path root() {
  // It holds code, so a program with raised privileges must not be told where it is.
  if (const char* own = platform::trusted_environment_variable("FALCONET_CACHE"))
    return path_from_utf8(own);
  const fs::path caches = platform::user_cache_folder();
  return caches.empty() ? caches : caches / "falconet";
}

}  // namespace

DiskCache::DiskCache(std::string_view owner) : folder_(root()) {
  if (!folder_.empty()) folder_ /= Digest().mix(owner).hexadecimal();
}

std::optional<std::string> DiskCache::read(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = folder_ / key.hexadecimal();
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size < seal_size || size > largest_entry) return std::nullopt;
  std::string entry(size, '\0');
  std::ifstream(path, std::ios::binary).read(entry.data(), static_cast<std::streamsize>(size));
  std::string contents = entry.substr(seal_size);
  if (!entry.starts_with(seal(key, contents))) return std::nullopt;
  return contents;
}

bool DiskCache::write(const Digest& key, std::string_view contents) const {
  if (folder_.empty()) return false;
  std::error_code error;
  fs::create_directories(folder_, error);
  return !platform::replace_file(folder_ / key.hexadecimal(), seal(key, contents).append(contents),
                                 platform::FileKind::cache_entry);
}

}  // namespace falconet::gpu
