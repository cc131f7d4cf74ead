// The sliding-window depthwise kernels. They compute in float32 even for 8-bit tensors, for which
// that is exact.

#include <algorithm>

#include "backends/cpu/depthwise/depthwise_kernels.hpp"
#include "backends/cpu/simd/requantise.hpp"
#include "backends/cpu/simd/unroll.hpp"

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

/// Turns the sums of one column of outputs into results, whose rows are `stride` elements apart.
class FloatDepthwiseOutput {
 public:
  HWY_INLINE FloatDepthwiseOutput(const DepthwiseArgs& args, const float* /*parameters*/)
      : low_(hn::Set(df, args.output_params.low)), high_(hn::Set(df, args.output_params.high)) {}

  template <int height>
  HWY_INLINE void write(const Floats (&sums)[height], float* to, int64_t stride) const {
    unroll<height>([&](int r) FALCONET_INLINE {
      hn::StoreU(clamped(sums[r], low_, high_), df, to + r * stride);
    });
  }

 private:
  Floats low_, high_;
};

/// The same for 8-bit results, for one or two rows.
class QuantisedDepthwiseOutput {
 public:
  HWY_INLINE QuantisedDepthwiseOutput(const DepthwiseArgs& args, const float* parameters)
      : requantiser_(args.output_params),
        second_bias_(hn::LoadU(df, parameters + args.channels)),
        multiplier_(hn::LoadU(df, parameters + 2 * args.channels)) {}

  template <int height, class T>
  HWY_INLINE void write(const Floats (&sums)[height], T* to, int64_t stride) const {
    const Ints first = requantiser_.round(sums[0] + second_bias_, multiplier_);
    const Ints last = requantiser_.round(sums[height - 1] + second_bias_, multiplier_);
    HWY_ALIGN int8_t bytes[4 * lanes];
    hn::Store(in_order(requantiser_.narrow(first, last, first, last)), d8, bytes);
    unroll<height>([&](int r)
                       FALCONET_INLINE { std::memcpy(to + r * stride, bytes + r * lanes, lanes); });
  }

 private:
  Requantiser requantiser_;
  Floats second_bias_, multiplier_;
};

/// Computes one vector of channels for `height` output rows, from left to right. The weights stay
/// in registers if they fit. Each input column is loaded once, and added to every output that reads
/// it.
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
  constexpr bool is_float = std::is_same_v<T, float>;
  const std::conditional_t<is_float, FloatDepthwiseOutput, QuantisedDepthwiseOutput> output(
      args, parameters);
  const T* in[lines];
  HWY_UNROLL(8)
  for (int line = 0; line < lines; ++line)
    in[line] = reinterpret_cast<const T*>(args.input[row * stride + line]) + channel;
  const int64_t out_stride = args.output_stride;
  const int64_t out_row = args.output_width * out_stride;
  T* out = reinterpret_cast<T*>(args.output) + row * out_row + channel - args.output_channel;

  // sums[r][j] belongs to the output in row r that is finished after j more calls of `advance`.
  Floats sums[height][in_flight];
  HWY_UNROLL(14)
  for (int i = 0; i < height * in_flight; ++i) sums[i / in_flight][i % in_flight] = bias;

  int64_t column = -args.horizontal->before - (in_flight - 1) * stride + size - stride;
  const auto advance = [&](auto at_edge, bool writes) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(2)
    for (int phase = 0; phase < stride; ++phase, ++column) {
      const bool inside = !at_edge || (column >= 0 && column < width);
      // Float padding adds nothing. On a small image, it is a third of the columns.
      if (is_float && !inside) continue;
      HWY_UNROLL(8)
      for (int line = 0; line < lines; ++line) {
        Floats value = inside ? load_as_floats(in[line] + column * channels) : padding;
        keep_in_register(value);
        HWY_UNROLL(14)
        for (int i = 0; i < height * in_flight; ++i) {
          const int r = i / in_flight;
          const int ky = line - r * stride;
          const int kx = size - stride + phase - i % in_flight * stride;
          if (ky < 0 || ky >= size || kx < 0) continue;
          sums[r][i % in_flight] = hn::MulAdd(value, weights[ky][kx], sums[r][i % in_flight]);
        }
      }
    }
    Floats finished[height];
    unroll<height>([&](int r) FALCONET_INLINE {
      finished[r] = sums[r][0];
      unroll<in_flight - 1>([&](int j) FALCONET_INLINE { sums[r][j] = sums[r][j + 1]; });
      sums[r][in_flight - 1] = bias;
    });
    if (!writes) return;
    output.write(finished, out, out_row);
    out += out_stride;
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
  // Two rows at once share most of their loads, and the weights that the registers can't hold. On
  // Arm, which has no memory operands, a single row keeps 5 x 5 weights in registers.
  constexpr bool pairs = size != 5 || !HWY_ARCH_ARM_A64;
  for (int64_t start = args.first_channel; start < args.end_channel; start += lanes) {
    // The last vector overlaps the one before, rather than being cut short.
    const int64_t channel = std::min(start, args.end_channel - lanes);
    Floats weights[size][size];
    unroll<size, size>([&](int ky, int kx) FALCONET_INLINE {
      const float* from = reinterpret_cast<const float*>(args.parameters) +
                          (3 + ky * size + kx) * args.channels + channel;
      weights[ky][kx] = hn::LoadU(df, from);
      // The taps are too many streams for the hardware's prefetcher.
      __builtin_prefetch(from + 32, 0, 2);
    });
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
  if (size == 7 && stride == 1 && dtype == DType::float32) return sliding_depthwise<float, 7, 1>;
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
