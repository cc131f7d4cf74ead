#include "backends/cpu/depthwise_dot.hpp"

#include <algorithm>
#include <numeric>

#include "ops/linear/contraction.hpp"

namespace falconet::cpu {
namespace {

constexpr size_t x = Geometry::x;
constexpr size_t y = Geometry::y;

/// The bits [begin, end) of a column.
uint64_t bits(int64_t begin, int64_t end) {
  const auto below = [](int64_t n) {
    return n >= 64 ? ~uint64_t{0} : (uint64_t{1} << std::max<int64_t>(n, 0)) - 1;
  };
  return below(end) & ~below(begin);
}

/// After how many columns they start with the same channel again.
int64_t period(int64_t channels) { return channels / std::gcd(channels, 64); }

}  // namespace

int32_t weight_offset(const Operands& operands) {
  return byte_offset(operands.weights.dtype()) - operands.weights.type().zero_point();
}

bool suits_depthwise_dots(const Geometry& g, const Operands& operands, Target target) {
  const auto is_plain = [&](const ops::WindowAxis& axis) {
    return axis.size == 3 && axis.dilation == 1 && axis.stride == g.window[x].stride;
  };
  const int64_t channels = g.output_channels;
  const bool few_pieces =
      g.window[x].stride == 1 || (g.window[x].stride == 2 && (channels == 16 || channels >= 21));
  return target.isa == Isa::avx512 && is_plain(g.window[x]) && is_plain(g.window[y]) &&
         few_pieces && period(channels) <= 64 &&
         operands.arithmetic(9, target) == Arithmetic::bytes && weight_offset(operands) < 128;
}

DepthwiseFunction depthwise_dot_function([[maybe_unused]] const Geometry& g,
                                         [[maybe_unused]] const Operands& operands) {
#if defined(__x86_64__)
  return kernels_for<DepthwiseDotKernels, Isa::avx512>().find(
      operands.x.dtype(), g.window[x].stride, weight_offset(operands) != 0);
#else
  return nullptr;
#endif
}

std::vector<DotColumn> dot_columns(const Geometry& g) {
  const int64_t channels = g.output_channels;
  const int64_t row = g.output[x] * channels;
  const ops::WindowAxis& along = g.window[x];
  std::vector<DotColumn> columns(ceil_div(row, 64));
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    DotColumn& column = columns[i];
    const int64_t start = i * 64;
    const int64_t first = start / channels;
    column.output_mask = bits(0, row - start);
    column.offset = start + (first * (along.stride - 1) - along.before) * channels;
    column.block = i % period(channels) * DotColumn::block_vectors * 64;
    for (int64_t pixel = first; pixel * channels < std::min(start + 64, row); ++pixel) {
      const int piece = along.stride == 1 ? 0 : static_cast<int>(pixel - first);
      column.pieces = piece + 1;
      for (int tap = 0; tap < 3; ++tap) {
        const int64_t source = pixel * along.stride - along.before + tap;
        if (source < 0 || source >= g.input[x]) continue;
        column.masks[tap][piece] |= bits(pixel * channels - start, (pixel + 1) * channels - start);
      }
    }
    if (~(column.masks[0][0] & column.masks[1][0] & column.masks[2][0]) == 0) column.pieces = 0;
  }
  return columns;
}

Bytes pack_depthwise_dots(const Geometry& g, const Operands& operands) {
  const int64_t channels = g.output_channels;
  Bytes packed = Bytes::zeros(period(channels) * DotColumn::block_vectors * 64);
  const ElementType& input = operands.x.type();
  const ElementType& element = operands.weights.type();
  const std::vector<int64_t> weights = operands.weights.integers();
  const std::vector<int64_t> biases =
      operands.bias ? operands.bias.integers() : std::vector<int64_t>(channels);
  const int64_t zero = input.zero_point() + 128 - byte_offset(input.dtype);
  const int64_t offset = byte_offset(element.dtype);
  for (int64_t byte = 0; byte < period(channels) * 64; ++byte) {
    const int64_t channel = byte % channels;
    // Interleaving works within each 16 bytes, and sends each four of them to a vector of their
    // own.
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
