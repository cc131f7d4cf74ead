#pragma once

// A layer's float weights, and their rounding to fewer bits.

#include <optional>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "falconet/tensor.hpp"

namespace falconet::quantiser {

/// How weights are to be stored.
struct Encoding {
  /// 4 or 8 for integers, and 16 for float16.
  int bits = 8;
  /// How many consecutive weights of an output channel share a scale. It is a multiple of 16, or 0
  /// if they all do, which needs 8 bits.
  int64_t block = 0;
  bool has_zero_points = false;
  /// Whether each scale must be exact in 16 bits.
  bool has_narrow_scales = false;
};

/// Where a tensor's channels lie.
struct ChannelLayout {
  bool operator==(const ChannelLayout&) const = default;

  int64_t count = 0;
  /// Whether they are the second axis. Otherwise they vary fastest.
  bool is_first = false;
};

/// A *row* is the weights of one output channel, in the order in which they are stored.
struct Weights {
  int64_t size() const { return rows() * row_length(); }
  int64_t rows() const { return shape[output_axis]; }
  int64_t row_length() const;
  void read_row(int64_t row, std::span<float> values) const;

  /// The channels of the layer's input. It needs `input_axis`, as `input_channels_of` does.
  ChannelLayout input_layout() const { return {groups * shape[*input_axis], has_channels_first}; }
  /// For each weight in a row, the channel of the input that it multiplies.
  std::vector<int64_t> input_channels_of(int64_t row) const;

  /// float32 or float16. It may be unaligned.
  Bytes data;
  DType dtype = DType::float32;
  Shape shape;
  int output_axis = 0;
  /// Empty if an output isn't a sum over a whole row, as in a transposed convolution.
  std::optional<int> input_axis;
  int64_t groups = 1;
  bool has_channels_first = false;
  /// One for each output channel, or empty if the layer can't have a bias.
  std::vector<float> bias;
  Encoding encoding;
};

struct EncodedWeights {
  /// Without blocks, int8 or float16 in the weights' own shape. With blocks, each row is padded to
  /// whole blocks and holds unsigned codes, lowest bits first.
  Bytes codes;
  /// One for each row or block.
  std::vector<float> scales;
  /// One for each block, if the encoding has them. Otherwise it is the middle code.
  std::vector<std::uint8_t> zero_points;
  /// The RMS of the rounding errors, divided by that of the weights.
  double error = 0;
};

/// The elements of a float32 or float16 constant.
std::vector<float> floats_of(const Bytes& data, DType dtype);

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  return Bytes::copy_of(values.data(), values.size() * sizeof(T));
}

/// The values as float32 or float16.
Bytes stored_as(DType dtype, const std::vector<float>& values);

/// It isn't finite unless all the weights are.
float largest_magnitude(const Weights& weights);

/// Rounds the weights as their `encoding` says. Without blocks, `least_scales` may bound each row's
/// scale from below.
EncodedWeights encode(const Weights& weights, int threads,
                      std::span<const float> least_scales = {});

/// The real numbers that one row of int8 weights without blocks stands for.
void decode_row(const Weights& weights, const EncodedWeights& encoded, int64_t row,
                std::span<float> values);

/// A copy of the weights in which each is multiplied by the factor of its input or output channel.
Weights times_input_factors(const Weights& weights, std::span<const float> factors);
Weights times_output_factors(const Weights& weights, std::span<const float> factors);

}  // namespace falconet::quantiser
