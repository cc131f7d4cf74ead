// The kernels for max and average pools. Both work on vectors of channels.

#include <algorithm>
#include <limits>

#include "backends/cpu/pool/pool_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"
#include "backends/cpu/simd/unroll.hpp"
#include "ops/elementwise/quantise.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// What the windows of neighbouring output pixels have in common. It changes only near the image's
/// edges.
struct WindowPattern {
  /// The offset of each tap that lies in the image, counted from the first of them.
  const int64_t* offsets;
  int64_t taps;
  /// An average is (total + offset) * multiplier.
  int32_t offset;
  float multiplier;
};

template <class T>
struct MaxPooling {
  using Stored = T;
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t width = hn::MaxLanes(D());

  static HWY_INLINE V identity() {
    using Limits = std::numeric_limits<T>;
    return hn::Set(D(), Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
  }
  static HWY_INLINE V read(const T* from, int64_t count) { return load(D(), from, count); }
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (std::is_same_v<T, float>) {
      return maximum(a, b);
    } else {
      return hn::Max(a, b);
    }
  }
  static HWY_INLINE void write(V total, const WindowPattern& /*pattern*/,
                               const ResultFormat& /*format*/, std::byte* results, int64_t at,
                               int64_t count) {
    store(total, D(), reinterpret_cast<T*>(results) + at, count);
  }
};

template <class T>
struct AveragePooling {
  using Stored = T;
  using V = std::conditional_t<std::is_same_v<T, float>, Floats, Ints>;
  static constexpr int64_t width = lanes;

  static HWY_INLINE V identity() { return hn::Zero(hn::DFromV<V>()); }
  static HWY_INLINE V read(const T* from, int64_t count) { return load_lanes(from, count); }
  static HWY_INLINE V combine(V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE void write(V total, const WindowPattern& pattern, const ResultFormat& format,
                               std::byte* results, int64_t at, int64_t count) {
    const Floats multiplier = hn::Set(df, pattern.multiplier);
    if constexpr (std::is_same_v<T, float>) {
      store(hn::Mul(total, multiplier), df, reinterpret_cast<float*>(results) + at, count);
    } else {
      const Floats sum = as_floats(hn::Add(total, hn::Set(di, pattern.offset)));
      store_integers(hn::Mul(sum, multiplier), format, results, at, count);
    }
  }
};

/// Fills in the pattern for one output pixel, and returns the offset of its first tap in the image.
int64_t make_window_pattern(const PoolJob& job, int64_t z, int64_t y, int64_t x, int64_t* offsets,
                            WindowPattern& pattern) {
  int64_t taps = 0;
  int64_t first = 0;
  for_each_tap(job.taps, z, y, x, [&](int64_t /*tap*/, int64_t pixel) {
    if (taps == 0) first = pixel;
    offsets[taps++] = (pixel - first) * job.channels;
  });
  const double count = std::max(1.0, job.counted[0][z] * job.counted[1][y] * job.counted[2][x]);
  pattern = {offsets, taps, static_cast<int32_t>(-taps * job.x.zero_point()),
             ops::sum_multiplier(job.x.scale() / count, job.result_scale)};
  return first * job.channels;
}

/// Pools one vector of channels. `fixed_taps` is the number of taps for the commonest windows,
/// which are unrolled, and is otherwise 0.
template <class Pooler, int fixed_taps>
HWY_INLINE typename Pooler::V pool_vector(const typename Pooler::Stored* from,
                                          const WindowPattern& pattern) {
  if constexpr (fixed_taps > 0) {
    auto total = Pooler::read(from, Pooler::width);
#pragma GCC unroll 9
    for (int i = 1; i < fixed_taps; ++i)
      total = Pooler::combine(total, Pooler::read(from + pattern.offsets[i], Pooler::width));
    return total;
  } else {
    const auto tap = [&](int64_t i) HWY_ATTR {
      return Pooler::read(from + pattern.offsets[i], Pooler::width);
    };
    auto total = pattern.taps % 2 != 0 ? tap(0) : Pooler::identity();
    // Taps are combined in pairs, which halves the length of the dependency chain.
    for (int64_t i = pattern.taps % 2; i < pattern.taps; i += 2)
      total = Pooler::combine(total, Pooler::combine(tap(i), tap(i + 1)));
    return total;
  }
}

template <class Pooler>
void pool_pixels(const PoolJob& job, const std::byte* input, std::byte* results, int64_t begin,
                 int64_t end, int64_t* offsets) {
  const auto* x = reinterpret_cast<const typename Pooler::Stored*>(input);
  const auto& [depth, height, width] = job.taps;
  const ResultFormat format = job.format;
  const int64_t channels = job.channels;
  const int64_t image_size =
      depth.input_extent * height.input_extent * width.input_extent * channels;
  for (int64_t pixel = begin; pixel < end;) {
    const int64_t row = pixel / width.output_extent();
    const int64_t plane = row / height.output_extent();
    const int64_t start = pixel % width.output_extent();
    const int64_t stop = std::min(width.output_extent(), start + end - pixel);
    const TapRun* runs = width.runs.data();
    const double* counted = job.counted[2].data();
    WindowPattern found;
    const int64_t first = plane / depth.output_extent() * image_size +
                          make_window_pattern(job, plane % depth.output_extent(),
                                              row % height.output_extent(), start, offsets, found);
    const WindowPattern pattern = found;
    // The windows that start before this can be read in whole vectors.
    const int64_t whole =
        job.input_size - Pooler::width - (pattern.taps > 0 ? offsets[pattern.taps - 1] : 0);
    for (int64_t column = start; column < stop && runs[column].count == runs[start].count &&
                                 counted[column] == counted[start];
         ++column, ++pixel) {
      const int64_t window =
          pattern.taps > 0 ? first + (runs[column].input - runs[start].input) * channels : 0;
      for (int64_t channel = 0; channel < channels; channel += Pooler::width) {
        const int64_t at = window + channel;
        auto total = Pooler::identity();
        if (at > whole) [[unlikely]] {
          for (int64_t i = 0; i < pattern.taps; ++i) {
            total = Pooler::combine(total, Pooler::read(x + at + offsets[i], channels - channel));
          }
        } else {
          total = pattern.taps == 4   ? pool_vector<Pooler, 4>(x + at, pattern)
                  : pattern.taps == 9 ? pool_vector<Pooler, 9>(x + at, pattern)
                                      : pool_vector<Pooler, 0>(x + at, pattern);
        }
        const int64_t result = pixel * channels + channel;
        Pooler::write(total, pattern, format, results, result, end * channels - result);
      }
    }
  }
}

template <class T, int size>
void max_row_of(const MaxRow row) {
  using Pooler = MaxPooling<T>;
  const typename Pooler::D d;
  const auto low = hn::Set(d, static_cast<T>(row.output_params.low));
  const auto high = hn::Set(d, static_cast<T>(row.output_params.high));
  auto* out = reinterpret_cast<T*>(row.output);
  for (int64_t x = 0; x < row.output_width; ++x, out += row.channels) {
    const int64_t left = x * row.horizontal.stride - row.horizontal.before;
    int64_t columns[size];
    unroll<size>([&](int64_t i) FALCONET_INLINE {
      columns[i] =
          std::clamp<int64_t>(left + std::min(i, row.horizontal.size - 1), 0, row.input_width - 1) *
          row.channels;
    });
    for (int64_t channel = 0; channel < row.channels; channel += Pooler::width) {
      auto total = low;
      unroll<size, size>([&](int i, int j) FALCONET_INLINE {
        total = Pooler::combine(
            total, Pooler::read(reinterpret_cast<const T*>(row.rows[i]) + columns[j] + channel,
                                row.channels - channel));
      });
      store(hn::IfThenElse(hn::Gt(total, high), high, total), d, out + channel,
            row.channels - channel);
    }
  }
}

template <class T>
void max_row(const MaxRow& row) {
  const bool is_small = row.horizontal.size < 3 && row.rows[1] == row.rows[2];
  is_small ? max_row_of<T, 2>(row) : max_row_of<T, 3>(row);
}

MaxRowFunction choose_max_row(DType dtype) {
  return dtype == DType::float32 ? max_row<float>
         : dtype == DType::int8  ? max_row<int8_t>
                                 : max_row<uint8_t>;
}

PoolFunction choose_pool(ops::Pooling kind, DType dtype) {
  return with_stored_type(dtype, [&]<class T>(T) -> PoolFunction {
    return kind == ops::Pooling::max ? pool_pixels<MaxPooling<T>> : pool_pixels<AveragePooling<T>>;
  });
}

constexpr PoolKernels pool_kernels{choose_pool, choose_max_row};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const PoolKernels& kernels_for<PoolKernels, this_isa>() {
  return FALCONET_SIMD_ISA::pool_kernels;
}

}  // namespace falconet::cpu
