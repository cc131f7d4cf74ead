// Interpolates images at coordinates that are known only at run time. Positions and weights follow
// the decompositions in ops/sampling operation for operation, so that both choose the same pixels.

#include <algorithm>
#include <cmath>

#include "backends/cpu/index_range.hpp"
#include "backends/cpu/sampling/sampling_kernels.hpp"
#include "backends/cpu/simd/math.hpp"
#include "backends/cpu/simd/unroll.hpp"

HWY_BEFORE_NAMESPACE();
namespace falconet::cpu::FALCONET_SIMD_ISA {
namespace {

using ops::SampleFilter;
using ops::SamplePadding;

/// The vectors of channels that are summed at once.
constexpr int sampled_vectors = 4;

/// What a tap outside the image reads. It is multiplied like any pixel, since a NaN weight counts.
HWY_ALIGN constexpr float outside_pixel[sampled_vectors * lanes] = {};

/// The taps along one axis, for a vector of points.
struct AxisTaps {
  int count;
  Floats positions[4];
  Floats weights[4];
};

HWY_INLINE AxisTaps axis_taps(Floats coordinate, SampleFilter filter) {
  const Floats one = splat(1);
  if (filter == SampleFilter::nearest) return {1, {rounded_to_even(coordinate)}, {one}};
  const Floats at = clamped(coordinate, splat(-0x1p40F), splat(0x1p40F));
  const Floats low = rounded_down(at);
  const Floats high = low + one;
  const Floats fraction = at - low;
  const Floats rest = one - fraction;
  if (filter == SampleFilter::linear) return {2, {low, high}, {rest, fraction}};
  constexpr auto a = static_cast<float>(ops::cubic_sample_coefficient);
  const auto inner = [&](Floats d) HWY_ATTR { return polynomial(d, -(a + 2), 1.0F, 1.0F); };
  const Floats outer = fraction * rest * splat(a);
  return {4,
          {low - one, low, high, high + one},
          {outer * rest, inner(fraction) * rest, inner(rest) * fraction, outer * fraction}};
}

/// x modulo a whole number, in [0, period). x is a multiple of 1/2.
Floats position_in_period(Floats x, float period) {
  const Floats periods = splat(period);
  Floats rest;
  if (hn::AllTrue(df, hn::Lt(hn::Abs(x), splat(4 * max_sampled_extent)))) {
    rest = x - rounded_to_even(x / periods) * periods;
  } else {
    HWY_ALIGN float each[lanes];
    hn::Store(x, df, each);
    for (float& one : each) one = std::fmod(one, period);
    rest = hn::Load(df, each);
  }
  return rest + hn::IfThenElseZero(hn::Lt(rest, hn::Zero(df)), periods);
}

/// The pixel that each position reads, or -1 if it lies outside.
HWY_INLINE Ints padded_pixels(Floats position, int32_t extent, SamplePadding padding) {
  const auto last = static_cast<float>(extent - 1);
  if (padding == SamplePadding::border || (padding != SamplePadding::zeros && extent == 1)) {
    position = clamped(position, hn::Zero(df), splat(last));
  } else if (padding != SamplePadding::zeros) {
    const bool about_centres = padding == SamplePadding::reflect_about_centres;
    const float first = about_centres ? 0 : -0.5F;
    const float span = about_centres ? last : last + 1;
    const Floats phase = position_in_period(position - splat(first), 2 * span);
    position = splat(first + span) - hn::Abs(phase - splat(span));
  }
  // As a cast does, this truncates, and takes NaN for 0.
  position = hn::IfThenZeroElse(hn::IsNaN(position), position);
  const Ints pixel = hn::ConvertTo(di, clamped(position, splat(-1), splat(last + 1)));
  return hn::IfThenElse(hn::Lt(pixel, hn::Set(di, extent)), pixel, hn::Set(di, -1));
}

/// For a vector of points, each choice of one tap on every axis: the pixel's offset, which is
/// negative outside the image, and its weight.
struct PointCorners {
  static constexpr int most = 4 * 4 * 4;
  int count;
  HWY_ALIGN int32_t offsets[most][lanes];
  HWY_ALIGN float weights[most][lanes];
};

HWY_INLINE void find_corners(const SampledPoints& points, int64_t first, PointCorners& corners) {
  corners.count = 1;
  hn::Store(hn::Zero(di), di, corners.offsets[0]);
  hn::Store(splat(1), df, corners.weights[0]);
  int32_t stride = points.channels;
  for (int axis = points.axes; axis-- > 0; stride *= points.extents[axis]) {
    const AxisTaps taps =
        axis_taps(load(df, points.coordinates[axis] + first, points.count - first), points.filter);
    // The first tap's corners overwrite those that all taps start from, so they come last.
    for (int tap = taps.count; tap-- > 0;) {
      const Ints along = padded_pixels(taps.positions[tap], points.extents[axis], points.padding) *
                         hn::Set(di, stride);
      for (int i = 0; i < corners.count; ++i) {
        const Ints before = hn::Load(di, corners.offsets[i]);
        const Ints outside = hn::BroadcastSignBit(hn::Or(before, along));
        hn::Store(hn::Or(before + along, outside), di, corners.offsets[tap * corners.count + i]);
        hn::Store(hn::Load(df, corners.weights[i]) * taps.weights[tap], df,
                  corners.weights[tap * corners.count + i]);
      }
    }
    corners.count *= taps.count;
  }
}

/// Sums the corners of an image of one channel, for all the points at once.
HWY_INLINE Floats blend_across_points(const float* image, const PointCorners& corners) {
  Floats sum = hn::Zero(df);
  for (int i = 0; i < corners.count; ++i) {
    const Ints offsets = hn::Load(di, corners.offsets[i]);
    const Floats pixels = hn::GatherIndex(df, image, hn::Max(offsets, hn::Zero(di)));
    const auto is_outside = hn::RebindMask(df, hn::Lt(offsets, hn::Zero(di)));
    sum = hn::MulAdd(hn::IfThenZeroElse(is_outside, pixels), hn::Load(df, corners.weights[i]), sum);
  }
  return sum;
}

/// Sums the corners of the points from `first` on, a point at a time, with vectors of type D along
/// the channels. A pixel's last vector reads and writes on into the next pixel, where there is one.
/// `fixed_corners` is their number, or 0 if that is known only at run time.
template <int fixed_corners, class D>
void blend_along_channels(D d, const SampledPoints& points, int64_t first,
                          const PointCorners& corners) {
  constexpr auto width = static_cast<int64_t>(hn::MaxLanes(D()));
  const int corner_count = fixed_corners > 0 ? fixed_corners : corners.count;
  const int64_t channels = points.channels;
  const float* const image = points.image;
  const int64_t image_size = points.image_size;
  float* result = points.results + first * channels;
  int64_t room = (points.count - first) * channels;
  for (int point = 0; point < lanes && room > 0; ++point, result += channels, room -= channels) {
    const auto blend = [&]<int vectors>(int64_t channel,
                                        std::integral_constant<int, vectors>) FALCONET_INLINE {
      hn::Vec<D> sums[vectors];
      unroll<vectors>([&](auto v) FALCONET_INLINE { sums[v] = hn::Zero(d); });
      for (int i = 0; i < corner_count; ++i) {
        const int64_t offset = corners.offsets[i][point];
        const float* pixel = offset < 0 ? outside_pixel : image + offset + channel;
        const int64_t readable = vectors > 1 ? width : image_size - offset - channel;
        const auto weight = hn::Set(d, corners.weights[i][point]);
        unroll<vectors>([&](auto v) FALCONET_INLINE {
          sums[v] = hn::MulAdd(load(d, pixel + v * width, readable), weight, sums[v]);
        });
      }
      unroll<vectors>([&](auto v) FALCONET_INLINE {
        store(sums[v], d, result + channel + v * width, vectors > 1 ? width : room - channel);
      });
    };
    int64_t channel = 0;
    for (; channel + sampled_vectors * width <= channels; channel += sampled_vectors * width)
      blend(channel, std::integral_constant<int, sampled_vectors>());
    for (; channel < channels; channel += width) blend(channel, std::integral_constant<int, 1>());
  }
}

void sample_points(const SampledPoints& points) {
  PointCorners corners;
  for (int64_t first = 0; first < points.count; first += lanes) {
    find_corners(points, first, corners);
    const auto blend = [&](auto d) HWY_ATTR {
      if (corners.count == 4) return blend_along_channels<4>(d, points, first, corners);
      blend_along_channels<0>(d, points, first, corners);
    };
    if (points.channels == 1) {
      store(blend_across_points(points.image, corners), df, points.results + first,
            points.count - first);
    } else if (points.channels <= 4) {
      blend(hn::CappedTag<float, 4>());
    } else {
      blend(df);
    }
  }
}

/// Pools `vectors` vectors of a bin's channels. If that is 1, the vector may be a partial one.
template <bool is_max, int vectors>
HWY_INLINE void pool_bin_channels(const SampledBin& bin, int64_t channel, bool checks) {
  const int64_t count = vectors > 1 ? lanes : bin.channels - channel;
  Floats totals[vectors];
  unroll<vectors>([&](auto v) FALCONET_INLINE { totals[v] = splat(is_max ? -infinity : 0); });
  for (const BinTap& row : bin.rows) {
    if (checks && should_stop()) return;
    for (const BinTap& column : bin.columns) {
      const float* pixel = (row.offset | column.offset) < 0
                               ? outside_pixel
                               : bin.image + row.offset + column.offset + channel;
      const Floats weight = splat(row.weight * column.weight);
      unroll<vectors>([&](auto v) FALCONET_INLINE {
        const Floats x = load(df, pixel + v * lanes, count);
        totals[v] = is_max ? maximum(totals[v], x * weight) : hn::MulAdd(x, weight, totals[v]);
      });
    }
  }
  unroll<vectors>([&](auto v) FALCONET_INLINE {
    store(totals[v], df, bin.result + channel + v * lanes, count);
  });
}

template <bool is_max>
void pool_bin(const SampledBin& bin) {
  const auto taps = static_cast<int64_t>(bin.rows.size() * bin.columns.size());
  const bool checks = taps * bin.channels > tuning::roi_align_max_unchecked_elements;
  int64_t channel = 0;
  for (; channel + sampled_vectors * lanes <= bin.channels; channel += sampled_vectors * lanes) {
    if (checks) {
      pool_bin_channels<is_max, sampled_vectors>(bin, channel, true);
    } else {
      // This copy of the loop has no call in it, so its totals stay in registers.
      pool_bin_channels<is_max, sampled_vectors>(bin, channel, false);
    }
  }
  for (; channel < bin.channels; channel += lanes)
    pool_bin_channels<is_max, 1>(bin, channel, checks);
}

}  // namespace
}  // namespace falconet::cpu::FALCONET_SIMD_ISA
HWY_AFTER_NAMESPACE();

namespace falconet::cpu {

template <>
const SamplingKernels& kernels_for<SamplingKernels, this_isa>() {
  namespace here = FALCONET_SIMD_ISA;
  static constexpr SamplingKernels table{here::sample_points, here::pool_bin<false>,
                                         here::pool_bin<true>};
  return table;
}

}  // namespace falconet::cpu
