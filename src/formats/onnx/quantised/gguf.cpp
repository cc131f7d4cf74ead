// DequantizePacked, which decodes the blocks of GGUF's quantised formats. ggml's `block_q4_0` and
// similar structs define their layouts, and the numbers here are byte offsets into those.
//
// In every format an element is scale * code + offset, and each aligned group of 16 elements shares
// its scale and offset. So a format is described by two functions of a block and an element's
// position `i` within it, one for the scale and one for the code. `format_of` pairs them.

#include <bit>
#include <cmath>
#include <cstring>

#include "base/call_context.hpp"
#include "formats/onnx/operators.hpp"
#include "formats/onnx/quantised/gguf_codebooks.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx {
namespace {

constexpr int elements_per_scale = 16;

/// Reads a block's little-endian fields by their offsets in bytes.
struct Block {
  const std::uint8_t* bytes;

  /// `count` bits, from bit `first` of the field at `offset`. They span at most two bytes.
  int bits(int offset, int first, int count) const {
    const std::uint8_t* at = bytes + offset + first / 8;
    const int word = first % 8 + count > 8 ? at[0] | at[1] << 8 : at[0];
    return (word >> first % 8) & ((1 << count) - 1);
  }

  /// Reads item i of an array of `count`-bit numbers in ggml's interleaved layout. Each stretch of
  /// `width` bytes holds `width` consecutive items in its bytes' lowest bits, the next `width`
  /// items in the bits above those, and so on.
  int planar(int offset, int count, int width, int i) const {
    const int per_stretch = width * 8 / count;
    return bits(offset + i / per_stretch * width + i % width, i % per_stretch / width * count,
                count);
  }

  int int8(int offset) const { return static_cast<std::int8_t>(bytes[offset]); }
  float fp16(int offset) const { return from_float16(bytes[offset] | bytes[offset + 1] << 8); }
  float fp32(int offset) const {
    float number = 0;
    std::memcpy(&number, bytes + offset, sizeof number);
    return number;
  }
};

struct Scale {
  float scale;
  /// Adding minus zero changes nothing, not even the sign of a zero.
  float offset = -0.0F;
};

float times(float scale, int factor) { return scale * static_cast<float>(factor); }

// Scales.

template <int offset>
Scale fp16_scale(Block b, int /*i*/) {
  return {b.fp16(offset)};
}
Scale fp16_scale_and_offset(Block b, int /*i*/) { return {b.fp16(0), b.fp16(2)}; }
Scale q8_k_scale(Block b, int /*i*/) { return {b.fp32(0)}; }

Scale q2_k_scale(Block b, int i) {
  return {times(b.fp16(80), b.bits(i / 16, 0, 4)), -times(b.fp16(82), b.bits(i / 16, 4, 4))};
}

Scale q3_k_scale(Block b, int i) {
  return {times(b.fp16(108), b.planar(96, 4, 8, i / 16) + 16 * b.planar(104, 2, 4, i / 16) - 32)};
}

/// A block has eight 6-bit scales and eight 6-bit minima, in 12 bytes. The first four of each are
/// the low 6 bits of a byte. The last four are a nibble, plus the spare top 2 bits of those bytes.
Scale q4_k_scale(Block b, int i) {
  const int group = i / 32;
  const auto factor = [&](int which) {
    const int first = 4 + 4 * which + group % 4;
    return group < 4 ? b.bits(first, 0, 6)
                     : b.bits(8 + group, 4 * which, 4) + 16 * b.bits(first, 6, 2);
  };
  return {times(b.fp16(0), factor(0)), -times(b.fp16(2), factor(1))};
}

Scale q6_k_scale(Block b, int i) { return {times(b.fp16(208), b.int8(192 + i / 16))}; }

Scale iq4_xs_scale(Block b, int i) {
  return {times(b.fp16(0), b.bits(4, i / 32 * 4, 4) + 16 * b.bits(2, i / 32 * 2, 2) - 32)};
}

/// The IQ formats scale by odd numbers: unit * (2 * factor + 1).
Scale odd(float unit, int factor) { return {times(unit, 2 * factor + 1)}; }
Scale iq2_xxs_scale(Block b, int i) { return odd(b.fp16(0) / 8, b.bits(6 + i / 32 * 8, 28, 4)); }
template <int offset>
Scale iq2_scale(Block b, int i) {
  return odd(b.fp16(0) / 8, b.bits(offset, i / 16 * 4, 4));
}
Scale iq3_xxs_scale(Block b, int i) { return odd(b.fp16(0) / 4, b.bits(66 + i / 32 * 4, 28, 4)); }
Scale iq3_s_scale(Block b, int i) { return odd(b.fp16(0), b.bits(106, i / 32 * 4, 4)); }
Scale iq1_s_scale(Block b, int i) { return odd(b.fp16(0), b.bits(34 + i / 32 * 2, 12, 3)); }

/// The block's float16 is spread over the top bits of four words.
Scale iq1_m_scale(Block b, int i) {
  int fp16 = 0;
  for (int word = 0; word < 4; ++word) fp16 |= b.bits(48 + 2 * word, 12, 4) << 4 * word;
  return odd(from_float16(fp16), b.bits(48 + i / 64 * 2, i / 16 % 4 * 3, 3));
}

// The two FP4 formats double their codes to make them integers, and so halve their scales.
Scale mxfp4_scale(Block b, int /*i*/) { return {std::ldexp(1.0F, b.bytes[0] - 128)}; }

/// An unsigned float8 E4M3, whose NaN counts as zero.
Scale nvfp4_scale(Block b, int i) {
  if (b.bytes[i / 16] == 127) return {0};
  const int exponent = b.bits(i / 16, 3, 4);
  const int mantissa = b.bits(i / 16, 0, 3) + (exponent > 0 ? 8 : 0);
  return {std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 11)};
}

// Codes.

template <int offset, int zero>
int q4_code(Block b, int i) {
  return b.planar(offset, 4, 16, i) - zero;
}
template <int offset, int zero>
int q5_code(Block b, int i) {
  return q4_code<offset + 4, zero>(b, i) + 16 * b.bits(offset, i, 1);
}
template <int offset>
int q8_code(Block b, int i) {
  return b.int8(offset + i);
}
int q1_code(Block b, int i) { return 2 * b.bits(2, i, 1) - 1; }
int q2_code(Block b, int i) { return b.bits(2, 2 * i, 2) - 1; }

int q2_k_code(Block b, int i) { return b.planar(16, 2, 32, i); }
int q3_k_code(Block b, int i) { return b.planar(32, 2, 32, i) + 4 * b.planar(0, 1, 32, i) - 4; }
int q4_k_code(Block b, int i) { return b.planar(16, 4, 32, i); }
int q5_k_code(Block b, int i) { return b.planar(48, 4, 32, i) + 16 * b.planar(16, 1, 32, i); }
int q6_k_code(Block b, int i) { return b.planar(0, 4, 64, i) + 16 * b.planar(128, 2, 32, i) - 32; }
int tq2_code(Block b, int i) { return b.planar(0, 2, 32, i) - 1; }

/// Ternary codes, up to five to a byte. A byte over 256 is a fraction whose base-3 digits are the
/// codes, and the block has stretches of 32, 16 and 4 such bytes.
int tq1_code(Block b, int i) {
  constexpr int powers[] = {1, 3, 9, 27, 81};
  const auto digit = [&](int offset, int width, int j) {
    return b.bytes[offset + j % width] * powers[j / width] % 256 * 3 / 256 - 1;
  };
  if (i < 160) return digit(0, 32, i);
  return i < 240 ? digit(32, 16, i - 160) : digit(48, 4, i - 240);
}

template <int offset>
int iq4_code(Block b, int i) {
  static constexpr int levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
  return levels[b.planar(offset, 4, 16, i)];
}

template <int offset, int width>
int fp4_code(Block b, int i) {
  static constexpr int doubled[] = {0, 1, 2, 3, 4, 6, 8, 12};
  const int code = b.planar(offset, 4, width, i);
  return code < 8 ? doubled[code] : -doubled[code - 8];
}

/// The sign of element i, as 1 or -1. Seven bits give the signs of a group of eight, since the
/// eighth makes the number of negative elements even.
int parity_sign(int seven, int i) {
  return 1 - 2 * ((i % 8 < 7 ? seven >> i % 8 : std::popcount(static_cast<unsigned>(seven))) & 1);
}

int iq2_xxs_code(Block b, int i) {
  const int group = 2 + i / 32 * 8;
  const int lane = i / 8 % 4;
  return iq2_xxs_codebook.at(b.bytes[group + lane], i % 8) *
         parity_sign(b.bits(group + 4, 7 * lane, 7), i);
}

int iq2_xs_code(Block b, int i) {
  const int word = 2 + i / 8 * 2;
  return iq2_xs_codebook.at(b.bits(word, 0, 9), i % 8) * parity_sign(b.bits(word, 9, 7), i);
}

int iq2_s_code(Block b, int i) {
  const int entry = b.bytes[2 + i / 8] + 256 * b.bits(66, i / 8 * 2, 2);
  return iq2_s_codebook.at(entry, i % 8) * (1 - 2 * b.bits(34, i, 1));
}

int iq3_xxs_code(Block b, int i) {
  return iq3_xxs_codebook.at(b.bytes[2 + i / 4], i % 4) *
         parity_sign(b.bits(66 + i / 32 * 4, i / 8 % 4 * 7, 7), i);
}

int iq3_s_code(Block b, int i) {
  const int entry = b.bytes[2 + i / 4] + 256 * b.bits(66, i / 4, 1);
  return iq3_s_codebook.at(entry, i % 4) * (1 - 2 * b.bits(74, i, 1));
}

/// The IQ1 formats move each entry up or down by an eighth.
float iq1_code(int entry, int downwards, int i) {
  return static_cast<float>(iq1_codebook.at(entry, i % 8)) + (downwards != 0 ? -0.125F : 0.125F);
}

float iq1_s_code(Block b, int i) {
  const int word = 34 + i / 32 * 2;
  return iq1_code(b.bytes[2 + i / 8] + 256 * b.bits(word, i / 8 % 4 * 3, 3), b.bits(word, 15, 1),
                  i);
}

float iq1_m_code(Block b, int i) {
  const int nibble = b.bits(32, i / 8 * 4, 4);
  return iq1_code(b.bytes[i / 8] + 256 * (nibble % 8), nibble / 8, i);
}

template <auto scale_of, auto code_of>
void decode(Block block, int elements, float* y) {
  for (int first = 0; first < elements; first += elements_per_scale) {
    const auto [scale, offset] = scale_of(block, first);
    for (int i = first; i < first + elements_per_scale; ++i) {
      y[i] = scale * static_cast<float>(code_of(block, i)) + offset;
    }
  }
}

struct Format {
  /// The elements and the bytes in one block.
  int elements;
  int bytes;
  void (*decode)(Block, int, float*);
};

Format format_of(const LayerContext& layer) {
  require(layer.has("format"), "the attribute 'format' is missing");
  return layer.choice<Format>(
      "format", {
                    {"gguf:q1_0", {128, 18, decode<fp16_scale<0>, q1_code>}},
                    {"gguf:q2_0", {64, 18, decode<fp16_scale<0>, q2_code>}},
                    {"gguf:q4_0", {32, 18, decode<fp16_scale<0>, q4_code<2, 8>>}},
                    {"gguf:q4_1", {32, 20, decode<fp16_scale_and_offset, q4_code<4, 0>>}},
                    {"gguf:q5_0", {32, 22, decode<fp16_scale<0>, q5_code<2, 16>>}},
                    {"gguf:q5_1", {32, 24, decode<fp16_scale_and_offset, q5_code<4, 0>>}},
                    {"gguf:q8_0", {32, 34, decode<fp16_scale<0>, q8_code<2>>}},
                    {"gguf:q8_1", {32, 36, decode<fp16_scale<0>, q8_code<4>>}},
                    {"gguf:q2_k", {256, 84, decode<q2_k_scale, q2_k_code>}},
                    {"gguf:q3_k", {256, 110, decode<q3_k_scale, q3_k_code>}},
                    {"gguf:q4_k", {256, 144, decode<q4_k_scale, q4_k_code>}},
                    {"gguf:q5_k", {256, 176, decode<q4_k_scale, q5_k_code>}},
                    {"gguf:q6_k", {256, 210, decode<q6_k_scale, q6_k_code>}},
                    {"gguf:q8_k", {256, 292, decode<q8_k_scale, q8_code<4>>}},
                    {"gguf:iq1_s", {256, 50, decode<iq1_s_scale, iq1_s_code>}},
                    {"gguf:iq1_m", {256, 56, decode<iq1_m_scale, iq1_m_code>}},
                    {"gguf:iq2_xxs", {256, 66, decode<iq2_xxs_scale, iq2_xxs_code>}},
                    {"gguf:iq2_xs", {256, 74, decode<iq2_scale<66>, iq2_xs_code>}},
                    {"gguf:iq2_s", {256, 82, decode<iq2_scale<74>, iq2_s_code>}},
                    {"gguf:iq3_xxs", {256, 98, decode<iq3_xxs_scale, iq3_xxs_code>}},
                    {"gguf:iq3_s", {256, 110, decode<iq3_s_scale, iq3_s_code>}},
                    {"gguf:iq4_nl", {32, 18, decode<fp16_scale<0>, iq4_code<2>>}},
                    {"gguf:iq4_xs", {256, 136, decode<iq4_xs_scale, iq4_code<8>>}},
                    {"gguf:tq1_0", {256, 54, decode<fp16_scale<52>, tq1_code>}},
                    {"gguf:tq2_0", {256, 66, decode<fp16_scale<64>, tq2_code>}},
                    {"gguf:mxfp4", {32, 17, decode<mxfp4_scale, fp4_code<1, 16>>}},
                    {"gguf:nvfp4", {64, 36, decode<nvfp4_scale, fp4_code<4, 8>>}},
                });
}

/// The result is a lazy constant, so a weight is decoded while it is packed and isn't kept twice.
/// A payload that isn't constant is read while planning.
Value translate_dequantise_packed(const LayerContext& layer) {
  const Format format = format_of(layer);
  const DType dtype = dtype_from(layer.integer("output_dtype", 1));
  const Type type(DType::float32, layer.integers("shape"));
  type.verify();
  require(is_float(dtype), "output_dtype must be a float type, not {}", dtype);
  require(type.rank() > 0 && type.shape.back() % format.elements == 0,
          "the shape {} must end in a multiple of the format's {} elements a block", type.shape,
          format.elements);
  const int64_t blocks = type.size() / format.elements;
  const Type payload_type(DType::uint8, {blocks * format.bytes});
  require(layer.input(0).type() == payload_type, "the shape {} needs a payload of {}", type.shape,
          payload_type);

  const SharedConstant payload = layer.input(0).is_constant()
                                     ? layer.input(0).constant()
                                     : Constant::stored(layer.input(0).bytes());
  const auto compute = [format, payload, blocks, size = type.byte_size()] {
    const Bytes packed = payload->bytes();
    Bytes decoded = Bytes::allocate(size);
    for (int64_t i = 0; i < blocks; ++i) {
      if (i % 4096 == 0) throw_if_stopped();
      format.decode({packed.as<std::uint8_t>() + i * format.bytes}, format.elements,
                    decoded.as<float>() + i * format.elements);
    }
    return decoded;
  };
  const Digest digest = Digest().mix(layer.string("format")).mix(payload->digest());
  const auto contents = Constant::deferred(type.byte_size(), compute, digest, payload->depth() + 1);
  return ops::cast(layer.graph.constant(type, contents), dtype);
}

}  // namespace

OperatorTable gguf_operators() { return {{"DequantizePacked", translate_dequantise_packed}}; }

}  // namespace falconet::onnx
