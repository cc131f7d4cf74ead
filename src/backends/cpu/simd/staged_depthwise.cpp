#include <algorithm>

#include "backends/cpu/simd/floating.hpp"
#include "backends/cpu/simd/unroll.hpp"
#include "backends/cpu/staged_depthwise_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

constexpr int block = StagedDepthwise::block;

template <class Lane>
constexpr int64_t width = HWY_MAX_BYTES / sizeof(Lane);

template <class T, class Lane>
HWY_INLINE void stage(const StagedDepthwise& s) {
  const hn::ScalableTag<Lane> d;
  const int64_t first = s.channel / s.multiplier;
  const int64_t count = std::min(width<Lane>, s.input_channels - first);
  HWY_ALIGN int32_t sources[lanes] = {};
  for (int i = 0; i < lanes && s.multiplier > 1; ++i) {
    sources[i] = static_cast<int32_t>((s.channel + i) / s.multiplier - first);
  }
  const auto spread = [&](auto pixel) FALCONET_INLINE {
    if constexpr (sizeof(Lane) == 4) {
      if (s.multiplier > 1) return hn::TableLookupLanes(pixel, hn::SetTableIndices(d, sources));
    }
    return pixel;
  };
  const auto read = [&](const T* from) FALCONET_INLINE {
    if constexpr (std::is_same_v<T, Lane>) {
      return load_tail(d, from, count);
    } else if constexpr (std::is_same_v<Lane, float>) {
      return hn::ConvertTo(df, load_widened(from, count) - hn::Set(di, s.zero_point));
    } else {
      return load_widened(from, count) - hn::Set(di, s.zero_point);
    }
  };
  auto* to = reinterpret_cast<Lane*>(s.staged);
  const auto pad = [&](int64_t pixels) FALCONET_INLINE {
    for (; pixels > 0; --pixels, to += width<Lane>) hn::Store(hn::Zero(d), d, to);
  };
  for (const std::byte* row : s.rows) {
    if (row == nullptr) {
      pad(s.left + s.width + s.right);
      continue;
    }
    pad(s.left);
    const T* from = reinterpret_cast<const T*>(row) + first;
    for (int64_t i = 0; i < s.width; ++i, to += width<Lane>) {
      hn::Store(spread(read(from + i * s.input_channels)), d, to);
    }
    pad(s.right);
  }
}

/// Writes the result for one pixel's sum, `at` elements into the output.
template <class T, class V>
HWY_INLINE void write(const StagedDepthwise& s, V sum, int64_t at) {
  const auto* parameters = reinterpret_cast<const float*>(s.parameters);
  if constexpr (std::is_same_v<T, hn::TFromV<V>>) {
    using Math = Floating<T>;
    const hn::ScalableTag<T> d;
    sum = Math::add(sum, hn::Load(d, reinterpret_cast<const T*>(parameters)));
    sum = Math::lower(Math::raise(sum, Math::splat(s.finish.low)), Math::splat(s.finish.high));
    store_tail(sum, d, reinterpret_cast<T*>(s.output) + at, s.count);
  } else {
    const auto zero = static_cast<float>(s.finish.zero_point);
    const Floats low = hn::Set(df, s.finish.low - zero);
    const Floats high = hn::Set(df, s.finish.high - zero);
    Ints total = hn::Load(di, reinterpret_cast<const int32_t*>(parameters));
    if constexpr (std::is_same_v<V, Floats>) {
      total += round_to_int(sum);
    } else {
      total += sum;
    }
    if (s.finish.dtype == DType::int32) {
      return store_tail(total, di, reinterpret_cast<int32_t*>(s.output) + at, s.count);
    }
    const Floats units = hn::ConvertTo(df, total) * hn::Load(df, parameters + lanes);
    store_narrowed(round_to_int(clamped(units, low, high)) + hn::Set(di, s.finish.zero_point),
                   reinterpret_cast<T*>(s.output) + at, s.count);
  }
}

template <class T, class Lane>
void convolve(const StagedDepthwise& given) {
  const StagedDepthwise s = given;  // A copy, which no store can be thought to change.
  if (s.first_pixel == 0) stage<T, Lane>(s);
  const hn::ScalableTag<Lane> d;
  for (int64_t first = s.first_pixel; first < s.pixels; first += block) {
    const Lane* pixels[block];
    hn::Vec<decltype(d)> sums[block];
    unroll<block>([&](int i) FALCONET_INLINE {
      pixels[i] = reinterpret_cast<const Lane*>(s.staged) +
                  int64_t{s.pixel_offsets[first + i]} * width<Lane>;
      asm("" : "+r"(pixels[i]));  // As in the matrix microkernel.
      sums[i] = hn::Zero(d);
    });
    const Lane* weights = reinterpret_cast<const Lane*>(s.parameters) + 2 * width<Lane>;
    for (const int64_t tap : s.tap_offsets) {
      const auto weight = hn::Load(d, std::exchange(weights, weights + width<Lane>));
      unroll<block>([&](int i) FALCONET_INLINE {
        const auto value = hn::Load(d, pixels[i] + tap * width<Lane>);
        if constexpr (!std::is_same_v<Lane, int32_t>) {
          sums[i] = Floating<Lane>::add_product(sums[i], value, weight);
        } else {
          sums[i] += value * weight;
        }
      });
    }
    unroll<block>([&](int i) FALCONET_INLINE {
      if (first + i < s.pixels) write<T>(s, sums[i], (first + i) * s.output_stride);
    });
  }
}

StagedDepthwiseKernels::Function find(DType dtype, bool sums_floats) {
  switch (dtype) {
    case DType::float32: return convolve<float, float>;
#if HWY_ARCH_ARM_A64
    case DType::float16: return convolve<HalfBits, HalfBits>;
#endif
    case DType::int8: return sums_floats ? convolve<int8_t, float> : convolve<int8_t, int32_t>;
    case DType::uint8: return sums_floats ? convolve<uint8_t, float> : convolve<uint8_t, int32_t>;
    default: return convolve<int16_t, int32_t>;
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const StagedDepthwiseKernels& kernels_for<StagedDepthwiseKernels, this_isa>() {
  static constexpr StagedDepthwiseKernels table{FALCONET_SIMD_ISA::find};
  return table;
}

}  // namespace falconet::cpu
