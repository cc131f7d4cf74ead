#pragma once

// The codebooks of GGUF's IQ formats. They are part of those formats, which GGML defined and ONNX's
// DequantizePacked specifies, and no formula gives them.

#include <array>
#include <cstdint>
#include <span>

namespace falconet::onnx {

/// An entry is a short vector, whose elements each take one of a few levels.
struct Codebook {
  /// Each entry packs an index into `levels` for each of its elements, from its lowest bits up.
  std::span<const std::uint16_t> entries;
  int digit_bits;
  std::array<std::int8_t, 8> levels;

  int at(int entry, int element) const {
    return levels[(entries[entry] >> (element * digit_bits)) & ((1 << digit_bits) - 1)];
  }
};

/// Of 256, 512 and 1,024 entries of 8 elements.
extern const Codebook iq2_xxs_codebook;
extern const Codebook iq2_xs_codebook;
extern const Codebook iq2_s_codebook;
/// Of 256 and 512 entries of 4 elements.
extern const Codebook iq3_xxs_codebook;
extern const Codebook iq3_s_codebook;
/// Of 2,048 entries of 8 elements.
extern const Codebook iq1_codebook;

}  // namespace falconet::onnx
