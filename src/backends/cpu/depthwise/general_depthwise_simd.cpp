// The general depthwise kernel, which general_depthwise_kernels.hpp describes.

#include <algorithm>

#include "backends/cpu/depthwise/general_depthwise_kernels.hpp"
#include "backends/cpu/simd/floating.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

template <class Lane>
constexpr int64_t lanes_of_type = HWY_MAX_BYTES / sizeof(Lane);

template <class T, class Lane>
HWY_INLINE void stage_depthwise_input(const GeneralDepthwiseArgs& args) {
  const hn::ScalableTag<Lane> d;
  const int64_t first = args.channel / args.multiplier;
  const int64_t count = std::min(lanes_of_type<Lane>, args.input_channels - first);
  HWY_ALIGN int32_t sources[lanes] = {};
  for (int i = 0; i < lanes && args.multiplier > 1; ++i) {
    sources[i] = static_cast<int32_t>((args.channel + i) / args.multiplier - first);
  }
  const auto spread = [&](auto pixel) FALCONET_INLINE {
    if constexpr (sizeof(Lane) == 4) {
      if (args.multiplier > 1) return hn::TableLookupLanes(pixel, hn::SetTableIndices(d, sources));
    }
    return pixel;
  };
  const auto read = [&](const T* from) FALCONET_INLINE {
    if constexpr (std::is_same_v<T, Lane>) {
      return load_tail(d, from, count);
    } else if constexpr (std::is_same_v<Lane, float>) {
      return hn::ConvertTo(df, load_widened(from, count) - hn::Set(di, args.zero_point));
    } else {
      return load_widened(from, count) - hn::Set(di, args.zero_point);
    }
  };
  auto* to = reinterpret_cast<Lane*>(args.staged);
  const auto pad = [&](int64_t pixels) FALCONET_INLINE {
    for (; pixels > 0; --pixels, to += lanes_of_type<Lane>) hn::Store(hn::Zero(d), d, to);
  };
  for (const std::byte* row : args.rows) {
    if (row == nullptr) {
      pad(args.left + args.width + args.right);
      continue;
    }
    pad(args.left);
    const T* from = reinterpret_cast<const T*>(row) + first;
    for (int64_t i = 0; i < args.width; ++i, to += lanes_of_type<Lane>) {
      hn::Store(spread(read(from + i * args.input_channels)), d, to);
    }
    pad(args.right);
  }
}

/// Writes the result for one pixel's sum, `at` elements into the output.
template <class T, class V>
HWY_INLINE void write_depthwise_pixel(const GeneralDepthwiseArgs& args, V sum, int64_t at) {
  const auto* parameters = reinterpret_cast<const float*>(args.parameters);
  if constexpr (std::is_same_v<T, hn::TFromV<V>>) {
    using Math = FloatMath<T>;
    const hn::ScalableTag<T> d;
    sum = Math::add(sum, hn::Load(d, reinterpret_cast<const T*>(parameters)));
    sum = Math::clamp_above(Math::clamp_below(sum, Math::splat(args.output_params.low)),
                            Math::splat(args.output_params.high));
    store_tail(sum, d, reinterpret_cast<T*>(args.output) + at, args.count);
  } else {
    const auto zero = static_cast<float>(args.output_params.zero_point);
    const Floats low = hn::Set(df, args.output_params.low - zero);
    const Floats high = hn::Set(df, args.output_params.high - zero);
    Ints total = hn::Load(di, reinterpret_cast<const int32_t*>(parameters));
    if constexpr (std::is_same_v<V, Floats>) {
      total += round_to_int(sum);
    } else {
      total += sum;
    }
    if (args.output_params.dtype == DType::int32) {
      return store_tail(total, di, reinterpret_cast<int32_t*>(args.output) + at, args.count);
    }
    const Floats units = hn::ConvertTo(df, total) * hn::Load(df, parameters + lanes);
    store_narrowed(
        round_to_int(clamped(units, low, high)) + hn::Set(di, args.output_params.zero_point),
        reinterpret_cast<T*>(args.output) + at, args.count);
  }
}

template <class T, class Lane>
void general_depthwise(const GeneralDepthwiseArgs& given) {
  constexpr int block_pixels = GeneralDepthwiseArgs::block_pixels;
  // A local copy, which the compiler knows that no store to the output can change.
  const GeneralDepthwiseArgs args = given;
  if (args.first_pixel == 0) stage_depthwise_input<T, Lane>(args);
  const hn::ScalableTag<Lane> d;
  for (int64_t first = args.first_pixel; first < args.pixels; first += block_pixels) {
    const Lane* pixels[block_pixels];
    hn::Vec<decltype(d)> sums[block_pixels];
    unroll<block_pixels>([&](int i) FALCONET_INLINE {
      pixels[i] = reinterpret_cast<const Lane*>(args.staged) +
                  int64_t{args.pixel_offsets[first + i]} * lanes_of_type<Lane>;
      asm("" : "+r"(pixels[i]));  // Stops the compiler from recomputing it at each tap.
      sums[i] = hn::Zero(d);
    });
    const Lane* weights = reinterpret_cast<const Lane*>(args.parameters) + 2 * lanes_of_type<Lane>;
    for (const int64_t tap : args.tap_offsets) {
      const auto weight = hn::Load(d, std::exchange(weights, weights + lanes_of_type<Lane>));
      unroll<block_pixels>([&](int i) FALCONET_INLINE {
        const auto value = hn::Load(d, pixels[i] + tap * lanes_of_type<Lane>);
        if constexpr (!std::is_same_v<Lane, int32_t>) {
          sums[i] = FloatMath<Lane>::multiply_add(sums[i], value, weight);
        } else {
          sums[i] += value * weight;
        }
      });
    }
    unroll<block_pixels>([&](int i) FALCONET_INLINE {
      if (first + i < args.pixels)
        write_depthwise_pixel<T>(args, sums[i], (first + i) * args.output_stride);
    });
  }
}

GeneralDepthwiseKernels::Function find_general_depthwise(DType dtype, bool sums_floats) {
  switch (dtype) {
    case DType::float32: return general_depthwise<float, float>;
#if HWY_ARCH_ARM_A64
    case DType::float16: return general_depthwise<Fp16Bits, Fp16Bits>;
#endif
    case DType::int8:
      return sums_floats ? general_depthwise<int8_t, float> : general_depthwise<int8_t, int32_t>;
    case DType::uint8:
      return sums_floats ? general_depthwise<uint8_t, float> : general_depthwise<uint8_t, int32_t>;
    default: return general_depthwise<int16_t, int32_t>;
  }
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const GeneralDepthwiseKernels& kernels_for<GeneralDepthwiseKernels, this_isa>() {
  static constexpr GeneralDepthwiseKernels table{FALCONET_SIMD_ISA::find_general_depthwise};
  return table;
}

}  // namespace falconet::cpu
