// Pooling over regions of interest. Samples are laid out as [1, region, row, column, sample], and
// a bin's rows of samples are taken one after another, to bound the memory.

#include <algorithm>

#include "formats/onnx/nn/sampler.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

constexpr int64_t max_samples = 4096;

Value per_region(Value x) { return reshape(x, {1, x.dim(0), 1, 1, 1}); }

/// Cuts the plan, since the regions decide how many samples the largest bin needs.
int64_t most_of(Value counts) {
  return reduce(Reduction::max, cast(counts, DType::int64), {0, 1, 2, 3, 4}, false).integer();
}

Value at_least(Value x, double bound) { return map(Scalar::max, {x, scalar_like(x, bound)}); }

Value or_outside(Value is_used, Value position) {
  return ops::select(is_used, position, scalar_like(position, -1));
}

/// Sums, or takes the largest of, the terms of each bin's samples. `axis.taps(i)` places sample i
/// along an axis, for i below `axis.samples`.
template <class Axis>
Value pool_bins(const Site& n, Value images, const Axis& rows, const Axis& columns, bool is_max) {
  if (std::max(rows.samples, columns.samples) > max_samples) {
    fail(Error::Kind::limit, "a region's bins have more than {} samples a side", max_samples);
  }
  const Value x = widened(n[0]);
  const Sampler sampler(unsqueeze(channels_last(x), {0}));
  // Looking the images' numbers up checks them.
  const Taps image{{per_region(gather(iota(n.graph, x.dim(0), DType::int64), images, 0)), {}}};
  const Taps across = columns.taps(iota(n.graph, std::max<int64_t>(columns.samples, 1), x.dtype()));
  Value pooled;
  for (int64_t row = 0; row < std::max<int64_t>(rows.samples, 1); ++row) {
    const Taps down = rows.taps(scalar_like(x, static_cast<double>(row)));
    for (const Value& term : sampler.terms({image, down, across})) {
      pooled = pooled ? map(is_max ? Scalar::max : Scalar::add, {pooled, term}) : term;
    }
  }
  return reduce(is_max ? Reduction::max : Reduction::sum, pooled, {4}, false);
}

Value as_output(const Site& n, Value pooled) {
  return cast(channels_first(squeeze(pooled, {0})), n[0].dtype());
}

/// One spatial axis of RoiAlign: 2 for rows, 3 for columns.
struct AlignedAxis {
  AlignedAxis(const Site& n, int axis, int64_t bins, bool takes_max)
      : extent(static_cast<double>(n[0].dim(axis))), is_max(takes_max) {
    const bool is_half_pixel =
        n.opset >= 16 && n.choice<bool>("coordinate_transformation_mode",
                                        {{"half_pixel", true}, {"output_half_pixel", false}});
    const Value corners = widened(n[1]) * n.real("spatial_scale", 1) - (is_half_pixel ? 0.5 : 0);
    const Value first = per_region(take(corners, 1, 3 - axis));
    const Value size = per_region(take(corners, 1, 5 - axis)) - first;
    bin = (is_half_pixel ? size : at_least(size, 1)) / static_cast<double>(bins);
    start = first + iota(n.graph, bins, bin.dtype(), axis, 5) * bin;
    const int64_t ratio = n.integer("sampling_ratio", 0);
    count = ratio > 0 ? scalar_like(bin, static_cast<double>(ratio)) : map(Scalar::ceil, {bin});
    samples = ratio > 0 ? ratio : most_of(count);
  }

  /// Beyond a bin's own count, a sample repeats the last for a maximum, and is zero for a sum.
  Taps taps(Value sample) const {
    if (is_max) sample = at_least(map(Scalar::min, {sample, count - 1.0}), 0);
    const Value at = start + (sample + 0.5) * bin / at_least(count, 1);
    const Value is_near = map(Scalar::equal, {at, clamp(at, -1, extent)});
    const Value is_used = map(Scalar::bit_and, {is_near, map(Scalar::less, {sample, count})});
    Taps pair = linear_taps(clamp(at, 0, std::max(extent - 1, 0.0)));
    for (Tap& tap : pair) tap.position = or_outside(is_used, tap.position);
    return pair;
  }

  double extent;
  bool is_max;
  Value bin;
  Value start;
  Value count;
  int64_t samples = 0;
};

Value roi_align(const Site& n) {
  require(n[0].rank() == 4 && n[1].shape() == Shape{n[2].size(), 4} && n[2].rank() == 1,
          "it needs images of rank 4, regions [count, 4] and batch indices [count]");
  const bool is_max = n.choice<bool>("mode", {{"avg", false}, {"max", true}});
  const AlignedAxis rows(n, 2, n.integer("output_height", 1), is_max);
  const AlignedAxis columns(n, 3, n.integer("output_width", 1), is_max);
  const Value pooled = pool_bins(n, n[2], rows, columns, is_max);
  return as_output(
      n, is_max ? pooled : pooled / (at_least(rows.count, 1) * at_least(columns.count, 1)));
}

/// One spatial axis of MaxRoiPool, whose bins are runs of whole pixels.
struct WholeAxis {
  WholeAxis(const Site& n, int axis, int64_t bins) {
    const Value scaled = widened(n[1]) * n.real("spatial_scale", 1);
    const Value corners =
        map(Scalar::sign, {scaled}) * map(Scalar::floor, {map(Scalar::abs, {scaled}) + 0.5});
    const Value first = per_region(take(corners, 1, 4 - axis));
    const Value bin = at_least(per_region(take(corners, 1, 6 - axis)) - first + 1.0, 1) /
                      static_cast<double>(bins);
    const Value steps = iota(n.graph, bins, bin.dtype(), axis, 5);
    const auto extent = static_cast<double>(n[0].dim(axis));
    start = clamp(first + map(Scalar::floor, {steps * bin}), 0, extent);
    end = clamp(first + map(Scalar::ceil, {(steps + 1.0) * bin}), 0, extent);
    samples = most_of(end - start);
  }

  Taps taps(Value sample) const {
    return {
        {or_outside(map(Scalar::less, {start, end}), map(Scalar::min, {start + sample, end - 1.0})),
         {}}};
  }

  Value start;
  Value end;
  int64_t samples = 0;
};

Value max_roi_pool(const Site& n) {
  const Shape bins = n.integers("pooled_shape");
  require(n[0].rank() == 4 && n[1].rank() == 2 && n[1].dim(1) == 5 && bins.size() == 2,
          "it needs images of rank 4, regions [count, 5] and a pooled_shape of two numbers");
  return as_output(n, pool_bins(n, cast(take(n[1], 1, 0), DType::int64), WholeAxis(n, 2, bins[0]),
                                WholeAxis(n, 3, bins[1]), true));
}

}  // namespace

Rules region_rules() { return {{"MaxRoiPool", max_roi_pool}, {"RoiAlign", roi_align}}; }

}  // namespace falconet::onnx
