#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string_view>

namespace falconet {

/// A 128-bit hash that stands for the things mixed into it. It isn't cryptographic.
class Digest {
 public:
  /// One that differs from every other in this process.
  static Digest unique();

  Digest& mix(std::uint64_t word);
  Digest& mix(std::span<const std::byte> bytes);
  Digest& mix(std::string_view letters) { return mix(std::as_bytes(std::span(letters))); }
  Digest& mix(const Digest& other) { return mix(other.words_[0]).mix(other.words_[1]); }

  auto operator<=>(const Digest&) const = default;

 private:
  std::array<std::uint64_t, 2> words_{};
};

}  // namespace falconet
