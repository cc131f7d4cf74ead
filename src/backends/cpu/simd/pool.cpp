#include <algorithm>
#include <limits>

#include "backends/cpu/reduction_kernels.hpp"
#include "backends/cpu/simd/lanes.hpp"
#include "backends/cpu/simd/unroll.hpp"
#include "ops/elementwise/quantise.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

/// What the windows of a stretch of output pixels have in common.
struct Stretch {
  /// Where each tap lies from the window's first.
  const int64_t* offsets;
  int64_t taps;
  /// An average is (total + offset) * multiplier.
  int32_t offset;
  float multiplier;
};

template <class T>
struct Maximum {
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
  static HWY_INLINE void write(V total, const Stretch& /*stretch*/, const ResultFormat& /*format*/,
                               std::byte* results, int64_t at, int64_t count) {
    store(total, D(), reinterpret_cast<T*>(results) + at, count);
  }
};

template <class T>
struct Average {
  using Stored = T;
  using V = std::conditional_t<std::is_same_v<T, float>, Floats, Ints>;
  static constexpr int64_t width = lanes;

  static HWY_INLINE V identity() { return hn::Zero(hn::DFromV<V>()); }
  static HWY_INLINE V read(const T* from, int64_t count) { return load_lanes(from, count); }
  static HWY_INLINE V combine(V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE void write(V total, const Stretch& stretch, const ResultFormat& format,
                               std::byte* results, int64_t at, int64_t count) {
    const Floats multiplier = hn::Set(df, stretch.multiplier);
    if constexpr (std::is_same_v<T, float>) {
      store(hn::Mul(total, multiplier), df, reinterpret_cast<float*>(results) + at, count);
    } else {
      const Floats sum = as_floats(hn::Add(total, hn::Set(di, stretch.offset)));
      store_integers(hn::Mul(sum, multiplier), format, results, at, count);
    }
  }
};

/// Lists the taps of one output pixel, and returns where the first lies in its image.
int64_t start_stretch(const PoolJob& job, int64_t z, int64_t y, int64_t x, int64_t* offsets,
                      Stretch& stretch) {
  int64_t taps = 0;
  int64_t first = 0;
  for_each_tap(job.taps, z, y, x, [&](int64_t /*tap*/, int64_t pixel) {
    if (taps == 0) first = pixel;
    offsets[taps++] = (pixel - first) * job.channels;
  });
  const double count = std::max(1.0, job.counted[0][z] * job.counted[1][y] * job.counted[2][x]);
  stretch = {offsets, taps, static_cast<int32_t>(-taps * job.x.zero_point()),
             ops::sum_multiplier(job.x.scale() / count, job.result_scale)};
  return first * job.channels;
}

/// One vector of channels. `fixed_taps` unrolls the commonest windows, and is otherwise 0.
template <class P, int fixed_taps>
HWY_INLINE typename P::V pool_vector(const typename P::Stored* from, const Stretch& stretch) {
  if constexpr (fixed_taps > 0) {
    auto total = P::read(from, P::width);
#pragma GCC unroll 9
    for (int i = 1; i < fixed_taps; ++i)
      total = P::combine(total, P::read(from + stretch.offsets[i], P::width));
    return total;
  } else {
    const auto tap = [&](int64_t i)
                         HWY_ATTR { return P::read(from + stretch.offsets[i], P::width); };
    auto total = stretch.taps % 2 != 0 ? tap(0) : P::identity();
    // In pairs, which halves the chain of latencies.
    for (int64_t i = stretch.taps % 2; i < stretch.taps; i += 2)
      total = P::combine(total, P::combine(tap(i), tap(i + 1)));
    return total;
  }
}

template <class P>
void pool_pixels(const PoolJob& job, const std::byte* input, std::byte* results, int64_t begin,
                 int64_t end, int64_t* offsets) {
  const auto* x = reinterpret_cast<const typename P::Stored*>(input);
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
    Stretch found;
    const int64_t first = plane / depth.output_extent() * image_size +
                          start_stretch(job, plane % depth.output_extent(),
                                        row % height.output_extent(), start, offsets, found);
    const Stretch stretch = found;
    // The windows that start before this can be read in whole vectors.
    const int64_t whole =
        job.input_size - P::width - (stretch.taps > 0 ? offsets[stretch.taps - 1] : 0);
    for (int64_t column = start; column < stop && runs[column].count == runs[start].count &&
                                 counted[column] == counted[start];
         ++column, ++pixel) {
      const int64_t window =
          stretch.taps > 0 ? first + (runs[column].input - runs[start].input) * channels : 0;
      for (int64_t channel = 0; channel < channels; channel += P::width) {
        const int64_t at = window + channel;
        auto total = P::identity();
        if (at > whole) [[unlikely]] {
          for (int64_t i = 0; i < stretch.taps; ++i) {
            total = P::combine(total, P::read(x + at + offsets[i], channels - channel));
          }
        } else {
          total = stretch.taps == 4   ? pool_vector<P, 4>(x + at, stretch)
                  : stretch.taps == 9 ? pool_vector<P, 9>(x + at, stretch)
                                      : pool_vector<P, 0>(x + at, stretch);
        }
        const int64_t result = pixel * channels + channel;
        P::write(total, stretch, format, results, result, end * channels - result);
      }
    }
  }
}

template <class T, int size>
void max_row_of(const MaxRow row) {
  using P = Maximum<T>;
  const typename P::D d;
  const auto low = hn::Set(d, static_cast<T>(row.finish.low));
  const auto high = hn::Set(d, static_cast<T>(row.finish.high));
  auto* out = reinterpret_cast<T*>(row.output);
  for (int64_t x = 0; x < row.output_width; ++x, out += row.channels) {
    const int64_t left = x * row.horizontal.stride - row.horizontal.before;
    int64_t columns[size];
    unroll<size>([&](int64_t i) FALCONET_INLINE {
      columns[i] =
          std::clamp<int64_t>(left + std::min(i, row.horizontal.size - 1), 0, row.input_width - 1) *
          row.channels;
    });
    for (int64_t channel = 0; channel < row.channels; channel += P::width) {
      auto total = low;
      unroll<size, size>([&](int i, int j) FALCONET_INLINE {
        total = P::combine(total,
                           P::read(reinterpret_cast<const T*>(row.rows[i]) + columns[j] + channel,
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

PoolFunction choose(ops::Pooling kind, DType dtype) {
  return with_stored_type(dtype, [&]<class T>(T) -> PoolFunction {
    return kind == ops::Pooling::max ? pool_pixels<Maximum<T>> : pool_pixels<Average<T>>;
  });
}

constexpr PoolKernels pool_kernels{choose, choose_max_row};

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const PoolKernels& kernels_for<PoolKernels, this_isa>() {
  return FALCONET_SIMD_ISA::pool_kernels;
}

}  // namespace falconet::cpu
