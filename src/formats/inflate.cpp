#include "formats/inflate.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/error.hpp"

namespace falconet {
namespace {

void expect_intact(bool holds) { require(holds, "its compressed data is damaged"); }

class BitReader {
 public:
  explicit BitReader(std::string_view bytes) : bytes_(bytes) {}

  /// The next `count` bits, of which the first is the least significant.
  size_t take(size_t count) {
    expect_intact(count <= uint64_t{8} * bytes_.size() - position_);
    size_t value = 0;
    for (size_t i = 0; i < count; ++i, ++position_)
      value |= (size_t{static_cast<uint8_t>(bytes_[position_ / 8])} >> position_ % 8 & 1) << i;
    return value;
  }

  void skip_to_byte() { take((8 - position_ % 8) % 8); }

 private:
  std::string_view bytes_;
  uint64_t position_ = 0;
};

/// A canonical Huffman code: shorter codes come first, and equally long ones in their symbols'
/// order.
class HuffmanCode {
 public:
  /// A symbol's length is 0 if it has no code.
  explicit HuffmanCode(std::span<const uint8_t> lengths) {
    for (size_t symbol = 0; symbol < lengths.size(); ++symbol) {
      if (lengths[symbol] > 0) symbols_.at(lengths[symbol] - 1).push_back(symbol);
    }
  }

  size_t read(BitReader& bits) const {
    // The code so far, less the first code of its length.
    size_t index = 0;
    for (const std::vector<size_t>& symbols : symbols_) {
      index = 2 * index + bits.take(1);
      if (index < symbols.size()) return symbols[index];
      index -= symbols.size();
    }
    expect_intact(false);
    return 0;
  }

 private:
  /// By their codes' length, from 1.
  std::array<std::vector<size_t>, 15> symbols_;
};

/// The codes of literals and match lengths, and of match distances.
using BlockCodes = std::pair<HuffmanCode, HuffmanCode>;

BlockCodes fixed_codes() {
  std::vector<uint8_t> lengths(288, 8);
  std::fill(lengths.begin() + 144, lengths.begin() + 256, 9);
  std::fill(lengths.begin() + 256, lengths.begin() + 280, 7);
  return {HuffmanCode(lengths), HuffmanCode(std::vector<uint8_t>(30, 5))};
}

/// Reads a block's own codes. Their lengths are run-length encoded, in a third code.
BlockCodes read_codes(BitReader& bits) {
  constexpr std::array order{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  const size_t literals = 257 + bits.take(5);
  const size_t distances = 1 + bits.take(5);
  const size_t listed = 4 + bits.take(4);
  std::array<uint8_t, order.size()> length_lengths{};
  for (size_t i = 0; i < listed; ++i) length_lengths[order[i]] = static_cast<uint8_t>(bits.take(3));
  const HuffmanCode length_code(length_lengths);
  std::vector<uint8_t> lengths;
  while (lengths.size() < literals + distances) {
    const size_t symbol = length_code.read(bits);
    if (symbol < 16) {
      lengths.push_back(static_cast<uint8_t>(symbol));
    } else if (symbol == 16) {
      expect_intact(!lengths.empty());
      lengths.insert(lengths.end(), 3 + bits.take(2), uint8_t{lengths.back()});
    } else {
      lengths.insert(lengths.end(), symbol == 17 ? 3 + bits.take(3) : 11 + bits.take(7), 0);
    }
  }
  expect_intact(lengths.size() == literals + distances);
  const std::span all(lengths);
  return {HuffmanCode(all.first(literals)), HuffmanCode(all.subspan(literals))};
}

/// Match lengths and distances come in groups of symbols. After the first two groups, each has one
/// more extra bit than the group before.
size_t read_offset(BitReader& bits, size_t symbol, size_t group_size) {
  if (symbol < 2 * group_size) return symbol;
  const size_t extra_bits = symbol / group_size - 1;
  return ((group_size + symbol % group_size) << extra_bits) + bits.take(extra_bits);
}

void inflate_block(BitReader& bits, const BlockCodes& codes, size_t size, std::string& result) {
  constexpr size_t end_of_block = 256, longest_match = 285;
  for (size_t symbol = 0; (symbol = codes.first.read(bits)) != end_of_block;) {
    expect_intact(symbol <= longest_match && result.size() < size);
    if (symbol < end_of_block) {
      result += static_cast<char>(symbol);
      continue;
    }
    size_t length = symbol == longest_match ? 258 : 3 + read_offset(bits, symbol - 257, 4);
    const size_t distance = 1 + read_offset(bits, codes.second.read(bits), 2);
    expect_intact(distance <= result.size());
    while (length-- > 0) result += result[result.size() - distance];
  }
}

}  // namespace

std::string inflate(std::string_view compressed, size_t size) {
  BitReader bits(compressed);
  const BlockCodes fixed = fixed_codes();
  std::string result;
  for (bool is_last = false; !is_last;) {
    is_last = bits.take(1) == 1;
    const size_t kind = bits.take(2);
    expect_intact(kind < 3);
    if (kind == 1) inflate_block(bits, fixed, size, result);
    if (kind == 2) inflate_block(bits, read_codes(bits), size, result);
    if (kind > 0) continue;
    bits.skip_to_byte();
    size_t length = bits.take(16);
    expect_intact((length ^ bits.take(16)) == 0xFFFF);
    while (length-- > 0) result += static_cast<char>(bits.take(8));
  }
  expect_intact(result.size() == size);
  return result;
}

}  // namespace falconet
