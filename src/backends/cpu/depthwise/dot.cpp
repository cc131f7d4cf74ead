#include "backends/cpu/depthwise/dot.hpp"

#include <algorithm>
#include <numeric>

#include "ops/linear/contraction.hpp"

namespace falconet::cpu {
namespace {

/// Returns a mask of the bits [begin, end), cut to the 64 that a column has.
uint64_t bit_mask(int64_t begin, int64_t end) {
  const auto below = [](int64_t n) {
    return n >= 64 ? ~uint64_t{0} : (uint64_t{1} << std::max<int64_t>(n, 0)) - 1;
  };
  return below(end) & ~below(begin);
}

/// The number of columns after which a column starts with the same channel again.
int64_t column_period(int64_t channels) { return channels / std::gcd(channels, 64); }

}  // namespace

int32_t weight_offset(const ContractionOperands& operands) {
  return int8_offset(operands.weights.dtype()) - operands.weights.type().zero_point();
}

bool suits_depthwise_dots(const ConvGeometry& g, const ContractionOperands& operands,
                          Target target) {
  const auto is_plain = [&](const ops::WindowAxis& axis) {
    return axis.size == 3 && axis.dilation == 1 && axis.stride == g.window[x_axis].stride;
  };
  const int64_t channels = g.output_channels;
  // With stride 2, a column must touch at most DotColumn::max_pieces pixels.
  const bool few_pieces = g.window[x_axis].stride == 1 ||
                          (g.window[x_axis].stride == 2 && (channels == 16 || channels >= 21));
  // The kernel is exact in the same cases as the GEMM microkernel that has the same instruction.
  return target.isa == Isa::avx512 && is_plain(g.window[x_axis]) && is_plain(g.window[y_axis]) &&
         few_pieces && column_period(channels) <= tuning::depthwise_dot_max_parameter_blocks &&
         is_8_bit(choose_microkernel(operands.problem(9), target)->a_type) &&
         weight_offset(operands) < 128;
}

DepthwiseFunction depthwise_dot_function([[maybe_unused]] const ConvGeometry& g,
                                         [[maybe_unused]] const ContractionOperands& operands) {
#if defined(__x86_64__)
  return kernels_for<DepthwiseDotKernels, Isa::avx512>().find(
      operands.x.dtype(), g.window[x_axis].stride, weight_offset(operands) != 0);
#else
  return nullptr;
#endif
}

std::vector<DotColumn> dot_columns(const ConvGeometry& g) {
  const int64_t channels = g.output_channels;
  const int64_t row = g.output[x_axis] * channels;
  const ops::WindowAxis& along = g.window[x_axis];
  std::vector<DotColumn> columns(ceil_div(row, 64));
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    DotColumn& column = columns[i];
    const int64_t start = i * 64;
    const int64_t first = start / channels;
    column.output_mask = bit_mask(0, row - start);
    column.offset = start + (first * (along.stride - 1) - along.before) * channels;
    column.block = i % column_period(channels) * DotColumn::block_vectors * 64;
    for (int64_t pixel = first; pixel * channels < std::min(start + 64, row); ++pixel) {
      const int piece = along.stride == 1 ? 0 : static_cast<int>(pixel - first);
      column.pieces = piece + 1;
      for (int tap = 0; tap < 3; ++tap) {
        const int64_t source = pixel * along.stride - along.before + tap;
        if (source < 0 || source >= g.input[x_axis]) continue;
        column.masks[tap][piece] |=
            bit_mask(pixel * channels - start, (pixel + 1) * channels - start);
      }
    }
    if (~(column.masks[0][0] & column.masks[1][0] & column.masks[2][0]) == 0) column.pieces = 0;
  }
  return columns;
}

Bytes pack_depthwise_dots(const ConvGeometry& g, const ContractionOperands& operands) {
  const int64_t channels = g.output_channels;
  Bytes packed = Bytes::zeros(column_period(channels) * DotColumn::block_vectors * 64);
  const ElementType& input = operands.x.type();
  const ElementType& element = operands.weights.type();
  const std::vector<int64_t> weights = operands.weights.integers();
  const std::vector<int64_t> biases =
      operands.bias ? operands.bias.integers() : std::vector<int64_t>(channels);
  const int64_t zero = input.zero_point() + 128 - int8_offset(input.dtype);
  const int64_t offset = int8_offset(element.dtype);
  for (int64_t byte = 0; byte < column_period(channels) * 64; ++byte) {
    const int64_t channel = byte % channels;
    // This is the 32-bit lane in which the kernel sums this byte. Its interleaving works within
    // each 16 bytes, and sends each group of four to a different vector.
    const int64_t lane = byte / 64 * DotColumn::block_vectors * 16 + byte % 16 / 4 * 16 +
                         byte % 64 / 16 * 4 + byte % 4;
    int64_t sum = 0;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t weight = weights[channel * 9 + tap];
      packed.as<int8_t>()[(lane + (2 + tap / 3) * 64) * 4 + tap % 3] =
          static_cast<int8_t>(weight - offset);
      sum += weight - element.zero_point();
    }
    packed.as<int32_t>()[lane] = static_cast<int32_t>(biases[channel] - zero * sum);
    packed.as<float>()[lane + 64] =
        ops::channel_multiplier(input, element, operands.result, channel);
  }
  return packed;
}

}  // namespace falconet::cpu
