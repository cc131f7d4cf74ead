// The sliding-window depthwise kernels. They compute in float32 even for 8-bit tensors, for which
// that is exact.

#include <algorithm>

#include "backends/cpu/depthwise/depthwise_kernels.hpp"
#include "backends/cpu/simd/vector.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

template <class T>
HWY_INLINE Floats load_as_floats(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(df, from);
  } else {
    return hn::ConvertTo(df, load_widened(from));
  }
}

/// Turns sums into results of type T.
template <class T>
struct DepthwiseOutput {
  Floats low, high;
  Ints zero;

  HWY_INLINE explicit DepthwiseOutput(const OutputParams& output_params)
      : low(hn::Set(df, output_params.low - static_cast<float>(output_params.zero_point))),
        high(hn::Set(df, output_params.high - static_cast<float>(output_params.zero_point))),
        zero(hn::Set(di, output_params.zero_point)) {}

  HWY_INLINE void write(Floats value, T* to) const {
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(clamped(value, low, high), df, to);
    } else {
      store_narrowed(hn::Add(round_to_int(clamped(value, low, high)), zero), to);
    }
  }
};

/// Computes one vector of channels for `height` output rows, from left to right. The weights stay
/// in registers. Each input column is loaded once, and added to every output that reads it.
template <class T, int size, int stride, int height>
HWY_INLINE void slide_window(const DepthwiseArgs& args, int64_t row, int64_t channel,
                             const Floats (&weights)[size][size]) {
  constexpr int lines = (height - 1) * stride + size;
  // The outputs in a row whose sums have been started and not yet finished.
  constexpr int in_flight = (size + stride - 1) / stride;
  const int64_t channels = args.channels;
  const int64_t width = args.input_width;
  const float* parameters = reinterpret_cast<const float*>(args.parameters) + channel;
  const Floats bias = hn::LoadU(df, parameters);
  const Floats padding = hn::Set(df, static_cast<float>(args.zero_point));
  const DepthwiseOutput<T> output(args.output_params);
  const T* in[lines];
  HWY_UNROLL(8)
  for (int line = 0; line < lines; ++line)
    in[line] = reinterpret_cast<const T*>(args.input[row * stride + line]) + channel;
  const int64_t out_stride = args.output_stride;
  const int64_t out_row = args.output_width * out_stride;
  T* out = reinterpret_cast<T*>(args.output) + row * out_row + channel - args.output_channel;

  // sums[r][j] belongs to the output in row r that is finished after j more calls of `advance`.
  Floats sums[height][in_flight];
  HWY_UNROLL(10)
  for (int i = 0; i < height * in_flight; ++i) sums[i / in_flight][i % in_flight] = bias;

  int64_t column = -args.horizontal->before - (in_flight - 1) * stride + size - stride;
  const auto advance = [&](auto at_edge, bool writes) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(2)
    for (int phase = 0; phase < stride; ++phase, ++column) {
      const bool inside = !at_edge || (column >= 0 && column < width);
      HWY_UNROLL(8)
      for (int line = 0; line < lines; ++line) {
        Floats value = inside ? load_as_floats(in[line] + column * channels) : padding;
        keep_in_register(value);
        HWY_UNROLL(10)
        for (int i = 0; i < height * in_flight; ++i) {
          const int r = i / in_flight;
          const int ky = line - r * stride;
          const int kx = size - stride + phase - i % in_flight * stride;
          if (ky < 0 || ky >= size || kx < 0) continue;
          sums[r][i % in_flight] = hn::MulAdd(value, weights[ky][kx], sums[r][i % in_flight]);
        }
      }
    }
    HWY_UNROLL(2)
    for (int r = 0; r < height; ++r) {
      Floats sum = sums[r][0];
      if constexpr (!std::is_same_v<T, float>) {
        sum = hn::Mul(hn::Add(sum, hn::LoadU(df, parameters + channels)),
                      hn::LoadU(df, parameters + 2 * channels));
      }
      if (writes) output.write(sum, out + r * out_row);
      HWY_UNROLL(4)
      for (int j = 1; j < in_flight; ++j) sums[r][j - 1] = sums[r][j];
      sums[r][in_flight - 1] = bias;
    }
    if (writes) out += out_stride;
  };

  const int64_t outputs = args.output_width;
  for (int64_t at = 1 - in_flight; at < outputs; ++at) {
    if (at >= 0 && column >= 0) {
      for (const int64_t end = std::min(outputs, at + (width - column) / stride); at < end; ++at)
        advance(std::false_type(), true);
      if (at == outputs) break;
    }
    advance(std::true_type(), at >= 0);
  }
}

template <class T, int size, int stride>
void sliding_depthwise(const DepthwiseArgs& args) {
  // Two rows at once share most of their loads, where the registers allow.
  constexpr bool pairs = size == 3 && (this_isa == Isa::avx512 || HWY_ARCH_ARM_A64);
  for (int64_t start = args.first_channel; start < args.end_channel; start += lanes) {
    // The last vector overlaps the one before, rather than being cut short.
    const int64_t channel = std::min(start, args.end_channel - lanes);
    Floats weights[size][size];
    HWY_UNROLL(25)
    for (int tap = 0; tap < size * size; ++tap) {
      weights[tap / size][tap % size] =
          hn::LoadU(df, reinterpret_cast<const float*>(args.parameters) +
                            (3 + tap) * args.channels + channel);
    }
    int64_t row = 0;
    if constexpr (pairs) {
      for (; row + 2 <= args.rows; row += 2)
        slide_window<T, size, stride, 2>(args, row, channel, weights);
    }
    for (; row < args.rows; ++row) slide_window<T, size, stride, 1>(args, row, channel, weights);
  }
}

template <class T>
DepthwiseFunction sliding_as(int64_t size, int64_t stride) {
  if (size == 3) return stride == 1 ? sliding_depthwise<T, 3, 1> : sliding_depthwise<T, 3, 2>;
  return stride == 1 ? sliding_depthwise<T, 5, 1> : sliding_depthwise<T, 5, 2>;
}

DepthwiseFunction find_sliding(DType dtype, int64_t size, int64_t stride) {
  if ((size != 3 && size != 5) || stride > 2) return nullptr;
  switch (dtype) {
    case DType::float32: return sliding_as<float>(size, stride);
    case DType::int8: return sliding_as<int8_t>(size, stride);
    case DType::uint8: return sliding_as<uint8_t>(size, stride);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const DepthwiseKernels& kernels_for<DepthwiseKernels, this_isa>() {
  static constexpr DepthwiseKernels table{FALCONET_SIMD_ISA::find_sliding};
  return table;
}

}  // namespace falconet::cpu
