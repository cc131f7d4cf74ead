#include "base/cache_folder.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "base/call_context.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"
#include "platform/build_id.hpp"
#include "platform/errors.hpp"
#include "platform/files.hpp"
#include "platform/memory.hpp"
#include "platform/paths.hpp"
#include "platform/replace_file.hpp"

namespace falconet {
namespace {

static_assert(std::has_unique_object_representations_v<CacheTrailer>);

std::span<const std::byte> clipped(std::span<const std::byte> bytes, size_t offset, size_t size) {
  return bytes.subspan(offset, std::min(size, bytes.size() - offset));
}

void hash_chunks_of(std::span<const std::byte> bytes, std::span<Digest> digests) {
  for (size_t i = 0; i < digests.size(); ++i) {
    throw_if_stopped();
    digests[i].mix(clipped(bytes, i * checksum_chunk_size, checksum_chunk_size));
  }
}

std::string_view as_letters(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

Digest checksum(size_t size, int threads,
                const std::function<void(size_t offset, std::span<Digest> digests)>& hash_chunks) {
  std::vector<Digest> digests((size + checksum_chunk_size - 1) / checksum_chunk_size);
  for_each_share(threads, std::ssize(digests), [&](int64_t begin, int64_t end) {
    hash_chunks(begin * checksum_chunk_size, std::span(digests).subspan(begin, end - begin));
  });
  return Digest().mix(std::as_bytes(std::span(digests)));
}

Digest checksum(std::span<const std::byte> bytes, int threads) {
  return checksum(bytes.size(), threads, [&](size_t offset, std::span<Digest> digests) {
    hash_chunks_of(bytes.subspan(offset), digests);
  });
}

CacheTrailer CacheTrailer::of(const Digest& key, const Digest& checksum) {
  static const Digest build = Digest().mix(FALCONET_VERSION).mix(platform::build_id());
  return {key, checksum, build};
}

EntryState check_entry(std::span<const std::byte> entry, const Digest& key, size_t size,
                       EntryUse use, int threads) {
  CacheTrailer found;
  if (entry.size() < sizeof found) return EntryState::damaged;
  std::memcpy(&found, entry.last(sizeof found).data(), sizeof found);
  const CacheTrailer expected = CacheTrailer::of(key, {});
  if (found.magic != expected.magic) return EntryState::damaged;
  if (found.version != expected.version || found.build != expected.build) return EntryState::stale;
  if (found.key != key || entry.size() - sizeof found != size) return EntryState::damaged;

  // The pages are faulted in a huge page at a time, which is far quicker than one by one.
  constexpr size_t chunks_at_once = 8;
  std::atomic<bool> is_readable = true;
  const Digest actual = checksum(size, threads, [&](size_t offset, std::span<Digest> digests) {
    for (size_t i = 0; i < digests.size() && is_readable; i += chunks_at_once) {
      const size_t count = std::min(chunks_at_once, digests.size() - i);
      const std::span part =
          clipped(entry.first(size), offset + i * checksum_chunk_size, count * checksum_chunk_size);
      if (!platform::fault_in(part)) {
        is_readable = false;
        return;
      }
      hash_chunks_of(part, digests.subspan(i, count));
      if (use == EntryUse::sparse) platform::discard_pages(part);
    }
  });
  return is_readable && actual == found.checksum ? EntryState::sound : EntryState::damaged;
}

CacheFolder::CacheFolder(const std::filesystem::path& path, Notify notify)
    : notify_(std::move(notify)) {
  // The working directory may change before a session packs its weights.
  std::error_code error;
  path_ = std::filesystem::absolute(path, error);
  if (error) path_ = path;
}

std::filesystem::path CacheFolder::path_of(const Digest& key) const {
  return path_ / (key.hexadecimal() + ".weights");
}

Bytes CacheFolder::load(const Digest& key, size_t size, EntryUse use, int threads) const {
  const platform::InputFile file(path_of(key));
  // If the entry is there but can't be opened, `store` either replaces it or reports why not.
  if (file.error()) return {};
  const Bytes entry(file.map(), file.size());
  const EntryState state = entry.data() == nullptr
                               ? EntryState::damaged
                               : check_entry(entry.span(), key, size, use, threads);
  if (state == EntryState::sound) return entry.slice(0, size);
  if (state == EntryState::stale) {
    notify_("stale weight cache",
            text("the weight cache in '{}' is stale, since another build of Falconet wrote it, so "
                 "its entries are being made again",
                 to_utf8(path_)));
  } else {
    notify_("damaged weight cache",
            text("the weight cache's entry '{}' is damaged, so it is being made again",
                 to_utf8(path_of(key))));
  }
  return {};
}

void CacheFolder::store(const Digest& key, std::span<const std::byte> payload,
                        const Digest& checksum) const {
  const CacheTrailer trailer = CacheTrailer::of(key, checksum);
  const std::array parts{as_letters(payload), as_letters(std::as_bytes(std::span(&trailer, 1)))};
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (!error) error = platform::replace_file(path_of(key), parts, platform::FileKind::cache_entry);
  if (!error) return;
  notify_("unwritable weight cache",
          text("the weight cache in '{}' can't be written ({}), so the next start will be no "
               "quicker; choose a folder that is writable and has room",
               to_utf8(path_), platform::message_of(error)));
}

}  // namespace falconet
