// An entry is a digest of its key and contents, in hexadecimal, and then the contents.

#include "backends/gpu/disk_cache.hpp"

#include <bit>
#include <cstdlib>
#include <fstream>

#include "base/error.hpp"
#include "base/replace_file.hpp"

namespace falconet::gpu {
namespace {

namespace fs = std::filesystem;

constexpr size_t seal_size = 32;
constexpr uintmax_t largest_entry = 256 << 20;

std::string hexadecimal(const Digest& digest) {
  const auto words = std::bit_cast<std::array<uint64_t, 2>>(digest);
  return text("{:016x}{:016x}", words[0], words[1]);
}

std::string seal(Digest key, std::string_view contents) { return hexadecimal(key.mix(contents)); }

fs::path root() {
  // It holds code, so a program with raised privileges must not be told where it is.
  if (const char* own = secure_getenv("FALCONET_CACHE")) return own;
  const char* caches = secure_getenv("XDG_CACHE_HOME");
  if (caches != nullptr && caches[0] == '/') return fs::path(caches) / "falconet";
  const char* home = secure_getenv("HOME");
  return home != nullptr && home[0] == '/' ? fs::path(home) / ".cache/falconet" : fs::path();
}

}  // namespace

DiskCache::DiskCache(std::string_view owner) : folder_(root()) {
  if (!folder_.empty()) folder_ /= hexadecimal(Digest().mix(owner));
}

std::optional<std::string> DiskCache::read(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = folder_ / hexadecimal(key);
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
  return !replace_file(folder_ / hexadecimal(key), seal(key, contents).append(contents),
                       FileKind::cache_entry);
}

}  // namespace falconet::gpu
