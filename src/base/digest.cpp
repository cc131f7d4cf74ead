#include "base/digest.hpp"

// This compiles xxHash into the file, so that there is no library to link.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <atomic>

#include "base/text.hpp"

namespace falconet {
namespace {

std::array<uint64_t, 2> xxh3(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

template <class... Words>
std::array<uint64_t, 2> xxh3_of_words(Words... words) {
  const std::array<uint64_t, sizeof...(words)> all{words...};
  return xxh3(std::as_bytes(std::span(all)));
}

}  // namespace

Digest Digest::unique() {
  static std::atomic<uint64_t> count;
  return Digest().mix("unique").mix(count++);
}

Digest& Digest::mix(uint64_t word) {
  words_ = xxh3_of_words(words_[0], words_[1], word);
  return *this;
}

Digest& Digest::mix(std::span<const std::byte> bytes) {
  Digest item;
  item.words_ = xxh3(bytes);
  return mix(item);
}

Digest& Digest::mix(const Digest& other) {
  words_ = xxh3_of_words(words_[0], words_[1], other.words_[0], other.words_[1]);
  return *this;
}

std::string Digest::hexadecimal() const { return text("{:016x}{:016x}", words_[0], words_[1]); }

}  // namespace falconet
