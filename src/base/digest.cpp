#include "base/digest.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace falconet {
namespace {

/// A bijection in which every input bit reaches every output bit.
uint64_t scramble(uint64_t word) {
  word = (word ^ (word >> 32)) * 0x9E3779B97F4A7C15;
  word = (word ^ (word >> 29)) * 0xBF58476D1CE4E5B9;
  return word ^ (word >> 32);
}

}  // namespace

Digest Digest::unique() {
  static std::atomic<uint64_t> count;
  return Digest().mix("unique").mix(count++);
}

Digest& Digest::mix(uint64_t word) {
  words_[0] = scramble((words_[0] ^ word) + words_[1] + 1);
  words_[1] = scramble(words_[1] + word + 2) ^ words_[0];
  return *this;
}

Digest& Digest::mix(std::span<const std::byte> bytes) {
  mix(bytes.size());
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    mix(word);
  }
  return *this;
}

}  // namespace falconet
