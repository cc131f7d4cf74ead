#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace falconet {

/// A 128-bit hash (xxHash's XXH3) of a sequence of items, used as a cache key or a checksum. It
/// isn't cryptographic. The order of the items and the boundaries between them both count.
///
/// Checkpoints store digests, so the way in which `mix` combines items must never change.
class Digest {
 public:
  /// A digest that differs from every other in this process. It must never go into the key of
  /// something that is saved, since the next process counts from the start again.
  static Digest unique();

  /// Each of these appends one item to the sequence.
  Digest& mix(std::uint64_t word);
  Digest& mix(std::span<const std::byte> bytes);
  Digest& mix(std::string_view letters) { return mix(std::as_bytes(std::span(letters))); }
  Digest& mix(const Digest& other);

  /// The 32 hexadecimal digits of its value.
  std::string hexadecimal() const;

  auto operator<=>(const Digest&) const = default;

 private:
  std::array<std::uint64_t, 2> words_{};
};

}  // namespace falconet
