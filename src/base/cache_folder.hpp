#pragma once

// The folder that `ModelOptions::weight_cache` names. Each entry is one file, named after its key:
// the payload, and then a trailer. The payload comes first so that it is aligned when it is mapped.

#include <filesystem>
#include <functional>
#include <string>

#include "base/bytes.hpp"
#include "base/digest.hpp"

namespace falconet {

/// A checksum is the digest of the digests of chunks of this size, so that threads can share the
/// work. A chunk fits in a core's L2 cache.
constexpr size_t checksum_chunk_size = 256 << 10;

/// The checksum of `size` bytes. `hash_chunks` must write `Digest().mix(chunk)` for each of the
/// chunks that start at `offset`, to fill `digests`.
Digest checksum(size_t size, int threads,
                const std::function<void(size_t offset, std::span<Digest> digests)>& hash_chunks);
Digest checksum(std::span<const std::byte> bytes, int threads);

/// The end of an entry, in the byte order of the machine that wrote it.
struct CacheTrailer {
  static constexpr std::array<char, 16> expected_magic{"falconet-weight"};
  static constexpr std::uint64_t current_version = 1;

  /// The trailer that this build writes.
  static CacheTrailer of(const Digest& key, const Digest& checksum);

  Digest key;
  Digest checksum;
  /// Identifies the build of Falconet, since another may pack the same weights differently.
  Digest build;
  /// Every version of the format ends with these two.
  std::uint64_t version = current_version;
  std::array<char, 16> magic = expected_magic;
};

enum class EntryState : std::uint8_t { sound, stale, damaged };

/// What the caller will do with a mapped payload.
enum class EntryUse : std::uint8_t {
  /// It reads all of it, so the pages stay resident after they have been checked.
  whole,
  /// It reads only parts of it, so the pages are dropped as they are checked.
  sparse,
};

/// Checks a whole entry, which should have a payload of `size` bytes. `EntryUse::sparse` is only
/// for a mapped file.
EntryState check_entry(std::span<const std::byte> entry, const Digest& key, size_t size,
                       EntryUse use, int threads);

/// Any number of threads and processes may use one folder. No fault of the folder is an error: it
/// becomes a notice, and the caller does without the entry.
class CacheFolder {
 public:
  /// Receives a message, and a subject that it shares with other messages about the same fault.
  using Notify = std::function<void(std::string subject, std::string message)>;

  CacheFolder(const std::filesystem::path& path, Notify notify);

  /// Maps the payload of an entry read-only. The result is null unless the entry is sound, and
  /// doesn't count against the memory budget.
  Bytes load(const Digest& key, size_t size, EntryUse use, int threads) const;

  /// Writes or replaces an entry atomically, and creates the folder if need be.
  void store(const Digest& key, std::span<const std::byte> payload, const Digest& checksum) const;

 private:
  std::filesystem::path path_of(const Digest& key) const;

  std::filesystem::path path_;
  Notify notify_;
};

using SharedCacheFolder = std::shared_ptr<const CacheFolder>;

}  // namespace falconet
