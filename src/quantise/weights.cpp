#include "quantise/weights.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/dtype.hpp"
#include "base/parallel.hpp"

namespace falconet::quantiser {
namespace {

/// It keeps the inverse of a scale finite.
constexpr float least_weight_scale = 1e-30F;
/// The least positive float16.
constexpr float least_narrow_scale = 0x1p-24F;

int64_t extents_after(const Shape& shape, int axis) {
  return std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
}

/// Calls `visit(column, index)` for each weight of a row, with its index in the whole tensor.
template <class Visit>
void for_each_in_row(const Weights& weights, int64_t row, const Visit& visit) {
  const int64_t inner = extents_after(weights.shape, weights.output_axis);
  const int64_t length = weights.row_length(), stride = weights.rows() * inner;
  for (int64_t column = 0, start = row * inner; column < length; column += inner, start += stride) {
    for (int64_t i = 0; i < inner; ++i) visit(column + i, start + i);
  }
}

float float_at(const std::byte* data, DType dtype, int64_t index) {
  if (dtype == DType::float32) {
    float value = 0;
    std::memcpy(&value, data + index * sizeof(value), sizeof(value));
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, data + index * sizeof(bits), sizeof(bits));
  return from_float16(bits);
}

/// Rounds a small number to the nearest integer. Unlike std::nearbyint, it vectorises on every CPU.
float nearest_integer(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

/// The codes of a block stand for `lowest` to `highest` times `scale`.
struct BlockGrid {
  float units_of(float value, float inverse_scale) const {
    const float units = value * inverse_scale;
    const float raised = units < lowest ? lowest : units;
    return nearest_integer(raised > highest ? highest : raised);
  }

  float scale = 1;
  float lowest = 0;
  float highest = 0;
};

/// Rounds a block to the grid, and then gives the grid the scale with the least squared error for
/// those codes. Returns by how much that error is less than the block's sum of squares.
float refit(BlockGrid& grid, std::span<const float> block) {
  constexpr size_t lanes = 8;
  std::array<float, lanes> products{}, squares{};
  const BlockGrid trial = grid;
  const float inverse = 1 / trial.scale;
  for (size_t start = 0; start < block.size(); start += lanes) {
    for (size_t i = 0; i < lanes; ++i) {
      const float units = trial.units_of(block[start + i], inverse);
      products[i] += units * block[start + i];
      squares[i] += units * units;
    }
  }
  const float product = std::reduce(products.begin(), products.end());
  const float square = std::reduce(squares.begin(), squares.end());
  if (square == 0) return 0;
  grid.scale = std::max(product / square, least_weight_scale);
  return product * grid.scale;
}

/// With 16 codes, it pays to clip a block's extremes a little for a finer step. So this tries
/// several steps, and keeps the one with the least squared error.
BlockGrid best_4_bit_grid(std::span<const float> block, float low, float high,
                          bool has_zero_point) {
  BlockGrid best;
  float best_gain = -1;
  for (const float stretch : {0.94F, 0.97F, 1.F, 1.03F, 1.06F, 1.1F, 1.15F}) {
    const float exact = has_zero_point ? (high - low) / 15 : std::max(high / 7, -low / 8);
    const float scale = std::max(exact / stretch, least_weight_scale);
    const float centred = nearest_integer(7.5F - (high + low) / 2 / scale);
    const float zero_point = has_zero_point ? std::clamp(centred, 0.F, 15.F) : 8;
    BlockGrid grid{scale, -zero_point, 15 - zero_point};
    if (const float gain = refit(grid, block); gain > best_gain) {
      best = grid;
      best_gain = gain;
    }
  }
  return best;
}

BlockGrid grid_for(std::span<const float> block, const Encoding& encoding) {
  float low = 0, high = 0;
  for (const float value : block) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  BlockGrid grid{std::max(std::max(-low, high) / 127, least_weight_scale), -128, 127};
  if (encoding.bits == 4) grid = best_4_bit_grid(block, low, high, encoding.has_zero_points);
  if (encoding.has_narrow_scales) {
    // Files hold such scales as float16, and XNNPACK then holds them as bfloat16.
    const float exact_in_both = from_bfloat16(to_bfloat16(grid.scale));
    grid.scale = std::max(from_float16(to_float16(exact_in_both)), least_narrow_scale);
  }
  return grid;
}

/// Each of these three encodes a row, and replaces `values` by what their codes stand for.
void encode_blocks(const Encoding& encoding, int64_t row, std::span<float> values,
                   EncodedWeights& encoded) {
  const int64_t blocks = std::ssize(values) / encoding.block;
  for (int64_t i = 0; i < blocks; ++i) {
    const std::span<float> block = values.subspan(i * encoding.block, encoding.block);
    const BlockGrid grid = grid_for(block, encoding);
    const int64_t index = row * blocks + i;
    encoded.scales[index] = grid.scale;
    if (encoding.has_zero_points) encoded.zero_points[index] = static_cast<uint8_t>(-grid.lowest);
    uint8_t* codes = encoded.codes.as<uint8_t>() + index * encoding.block * encoding.bits / 8;
    const float inverse = 1 / grid.scale;
    for (size_t j = 0; j < block.size(); ++j) {
      const float units = grid.units_of(block[j], inverse);
      const auto code = static_cast<int>(units - grid.lowest);
      block[j] = units * grid.scale;
      if (encoding.bits == 8) {
        codes[j] = code;
      } else {
        codes[j / 2] |= code << (j % 2 * 4);
      }
    }
  }
}

void encode_channel(const Weights& weights, int64_t row, float least_scale, std::span<float> values,
                    EncodedWeights& encoded) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const float scale = std::max({largest / 127, least_scale, least_weight_scale});
  encoded.scales[row] = scale;
  auto* codes = encoded.codes.as<int8_t>();
  for_each_in_row(weights, row, [&](int64_t column, int64_t index) {
    const float units = nearest_integer(values[column] / scale);
    codes[index] = static_cast<int8_t>(units);
    values[column] = units * scale;
  });
}

void encode_float16(const Weights& weights, int64_t row, std::span<float> values,
                    EncodedWeights& encoded) {
  auto* codes = encoded.codes.as<uint16_t>();
  for_each_in_row(weights, row, [&](int64_t column, int64_t index) {
    codes[index] = to_float16(values[column]);
    values[column] = from_float16(codes[index]);
  });
}

/// `factors_of(row)` gives a factor for each weight in the row.
template <class FactorsOf>
Weights times(const Weights& weights, const FactorsOf& factors_of) {
  Weights result = weights;
  result.dtype = DType::float32;
  result.data = Bytes::allocate(weights.size() * sizeof(float));
  for (int64_t row = 0; row < weights.rows(); ++row) {
    const std::vector<float> factors = factors_of(row);
    for_each_in_row(weights, row, [&](int64_t column, int64_t index) {
      result.data.as<float>()[index] =
          float_at(weights.data.data(), weights.dtype, index) * factors[column];
    });
  }
  return result;
}

}  // namespace

int64_t Weights::row_length() const { return rows() == 0 ? 0 : extents_after(shape, -1) / rows(); }

void Weights::read_row(int64_t row, std::span<float> values) const {
  for_each_in_row(*this, row, [&](int64_t column, int64_t index) {
    values[column] = float_at(data.data(), dtype, index);
  });
}

std::vector<int64_t> Weights::input_channels_of(int64_t row) const {
  const int64_t per_group = shape[*input_axis];
  const int64_t repeats =
      extents_after(shape, *input_axis) / (output_axis > *input_axis ? rows() : 1);
  const int64_t first = row / (rows() / groups) * per_group;
  const auto length = static_cast<size_t>(row_length());
  std::vector<int64_t> channels;
  channels.reserve(length);
  while (channels.size() < length) {
    for (int64_t i = 0; i < per_group; ++i) channels.insert(channels.end(), repeats, first + i);
  }
  return channels;
}

std::vector<float> floats_of(const Bytes& data, DType dtype) {
  std::vector<float> values(data.size() / size_of(dtype));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = float_at(data.data(), dtype, i);
  return values;
}

Bytes stored_as(DType dtype, const std::vector<float>& values) {
  if (dtype == DType::float32) return bytes_of(values);
  std::vector<uint16_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), to_float16);
  return bytes_of(bits);
}

float largest_magnitude(const Weights& weights) {
  float largest = 0;
  for (int64_t i = 0, size = weights.size(); i < size; ++i) {
    const float magnitude = std::abs(float_at(weights.data.data(), weights.dtype, i));
    if (std::isnan(magnitude)) return magnitude;
    largest = std::max(largest, magnitude);
  }
  return largest;
}

EncodedWeights encode(const Weights& weights, int threads, std::span<const float> least_scales) {
  const Encoding& encoding = weights.encoding;
  const int64_t rows = weights.rows(), length = weights.row_length();
  const int64_t blocks = encoding.block > 0 ? (length + encoding.block - 1) / encoding.block : 1;
  const int64_t padded = encoding.block > 0 ? blocks * encoding.block : length;
  EncodedWeights encoded{Bytes::zeros(rows * padded * encoding.bits / 8)};
  if (encoding.bits != 16) encoded.scales.resize(rows * blocks);
  if (encoding.has_zero_points) encoded.zero_points.resize(rows * blocks);

  std::vector<double> squares(rows), errors(rows);
  for_each_share(threads, rows, [&](int64_t begin, int64_t end) {
    std::vector<float> exact(padded), rounded;
    for (int64_t row = begin; row < end; ++row) {
      weights.read_row(row, exact);
      rounded = exact;
      if (encoding.bits == 16) {
        encode_float16(weights, row, rounded, encoded);
      } else if (encoding.block > 0) {
        encode_blocks(encoding, row, rounded, encoded);
      } else {
        encode_channel(weights, row, least_scales.empty() ? 0 : least_scales[row], rounded,
                       encoded);
      }
      double square = 0, error = 0;
      for (int64_t i = 0; i < length; ++i) {
        square += double{exact[i]} * exact[i];
        error += double{rounded[i] - exact[i]} * (rounded[i] - exact[i]);
      }
      squares[row] = square;
      errors[row] = error;
    }
  });
  const double square = std::accumulate(squares.begin(), squares.end(), 0.0);
  if (square > 0)
    encoded.error = std::sqrt(std::accumulate(errors.begin(), errors.end(), 0.0) / square);
  return encoded;
}

void decode_row(const Weights& weights, const EncodedWeights& encoded, int64_t row,
                std::span<float> values) {
  for_each_in_row(weights, row, [&](int64_t column, int64_t index) {
    values[column] = static_cast<float>(encoded.codes.as<int8_t>()[index]) * encoded.scales[row];
  });
}

Weights times_input_factors(const Weights& weights, std::span<const float> factors) {
  return times(weights, [&](int64_t row) {
    std::vector<float> picked;
    for (const int64_t channel : weights.input_channels_of(row)) picked.push_back(factors[channel]);
    return picked;
  });
}

Weights times_output_factors(const Weights& weights, std::span<const float> factors) {
  return times(weights,
               [&](int64_t row) { return std::vector(weights.row_length(), factors[row]); });
}

}  // namespace falconet::quantiser
