// RoiAlign and MaxRoiPool, which pool each region of interest into a fixed grid of bins. Tensors of
// sample positions are [1, region, bin row, bin column, sample]. The last axis holds one row of a
// bin's samples, and the rows are visited one after another, to bound the memory.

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

/// The largest of the counts. The regions decide how many samples the largest bin needs, so reading
/// this ends a stage unless they are constant.
int64_t largest_count(Value counts) {
  return reduce(Reduction::max, cast(counts, DType::int64), {0, 1, 2, 3, 4}, false).integer();
}

Value at_least(Value x, double bound) { return map(Scalar::max, {x, scalar_like(x, bound)}); }

/// Moves an unused sample to position -1, where the Sampler reads zero.
Value or_outside(Value is_used, Value position) {
  return ops::select(is_used, position, scalar_like(position, -1));
}

/// Sums the weighted pixels of each bin's samples, or takes their maximum. For `rows` and
/// `columns`, `taps(i)` gives the pixels that sample i reads along that axis, for i below
/// `samples`.
template <class Axis>
Value pool_bins(const LayerContext& layer, Value images, const Axis& rows, const Axis& columns,
                bool is_max) {
  if (std::max(rows.samples, columns.samples) > max_samples) {
    fail(Error::Kind::limit, "a region's bins have more than {} samples a side", max_samples);
  }
  const Value x = widened(layer.input(0));
  const Sampler sampler(unsqueeze(channels_last(x), {0}));
  // Gathering from 0, 1, 2... changes no valid batch index, and makes an invalid one an error.
  const Taps image{{per_region(gather(iota(layer.graph, x.dim(0), DType::int64), images, 0)), {}}};
  const Taps across =
      columns.taps(iota(layer.graph, std::max<int64_t>(columns.samples, 1), x.dtype()));
  Value pooled;
  for (int64_t row = 0; row < std::max<int64_t>(rows.samples, 1); ++row) {
    const Taps down = rows.taps(scalar_like(x, static_cast<double>(row)));
    for (const Value& term : sampler.terms({image, down, across})) {
      pooled = pooled ? map(is_max ? Scalar::max : Scalar::add, {pooled, term}) : term;
    }
  }
  return reduce(is_max ? Reduction::max : Reduction::sum, pooled, {4}, false);
}

Value as_output(const LayerContext& layer, Value pooled) {
  return cast(channels_first(squeeze(pooled, {0})), layer.input(0).dtype());
}

/// Where RoiAlign samples along one spatial axis: 2 for rows, 3 for columns. Sample i of a bin lies
/// at start + (i + 0.5) * bin / count, and is interpolated linearly.
struct RoiAlignAxis {
  RoiAlignAxis(const LayerContext& layer, int axis, int64_t bins, bool takes_max)
      : extent(static_cast<double>(layer.input(0).dim(axis))), is_max(takes_max) {
    const bool is_half_pixel =
        layer.opset >= 16 &&
        layer.choice<bool>("coordinate_transformation_mode",
                           {{"half_pixel", true}, {"output_half_pixel", false}});
    const Value corners =
        widened(layer.input(1)) * layer.real("spatial_scale", 1) - (is_half_pixel ? 0.5 : 0);
    const Value first = per_region(take(corners, 1, 3 - axis));
    const Value size = per_region(take(corners, 1, 5 - axis)) - first;
    bin = (is_half_pixel ? size : at_least(size, 1)) / static_cast<double>(bins);
    start = first + iota(layer.graph, bins, bin.dtype(), axis, 5) * bin;
    const int64_t ratio = layer.integer("sampling_ratio", 0);
    count = ratio > 0 ? scalar_like(bin, static_cast<double>(ratio)) : map(Scalar::ceil, {bin});
    samples = ratio > 0 ? ratio : largest_count(count);
  }

  /// All bins take as many samples as the largest needs. Beyond a bin's own count, a sample repeats
  /// the last one for a maximum, and is zero for a sum.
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

Value translate_roi_align(const LayerContext& layer) {
  require(layer.input(0).rank() == 4 &&
              layer.input(1).shape() == SymShape{layer.input(2).size(), 4} &&
              layer.input(2).rank() == 1,
          "it needs images of rank 4, regions [count, 4] and batch indices [count]");
  const bool is_max = layer.choice<bool>("mode", {{"avg", false}, {"max", true}});
  const RoiAlignAxis rows(layer, 2, layer.integer("output_height", 1), is_max);
  const RoiAlignAxis columns(layer, 3, layer.integer("output_width", 1), is_max);
  const Value pooled = pool_bins(layer, layer.input(2), rows, columns, is_max);
  return as_output(
      layer, is_max ? pooled : pooled / (at_least(rows.count, 1) * at_least(columns.count, 1)));
}

/// Where MaxRoiPool samples along one spatial axis. Its bins are ranges of whole pixels.
struct RoiPoolAxis {
  RoiPoolAxis(const LayerContext& layer, int axis, int64_t bins) {
    const Value scaled = widened(layer.input(1)) * layer.real("spatial_scale", 1);
    const Value corners =
        map(Scalar::sign, {scaled}) * map(Scalar::floor, {map(Scalar::abs, {scaled}) + 0.5});
    const Value first = per_region(take(corners, 1, 4 - axis));
    const Value bin = at_least(per_region(take(corners, 1, 6 - axis)) - first + 1.0, 1) /
                      static_cast<double>(bins);
    const Value steps = iota(layer.graph, bins, bin.dtype(), axis, 5);
    const auto extent = static_cast<double>(layer.input(0).dim(axis));
    start = clamp(first + map(Scalar::floor, {steps * bin}), 0, extent);
    end = clamp(first + map(Scalar::ceil, {(steps + 1.0) * bin}), 0, extent);
    samples = largest_count(end - start);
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

Value translate_max_roi_pool(const LayerContext& layer) {
  const SymShape bins = layer.integers("pooled_shape");
  require(layer.input(0).rank() == 4 && layer.input(1).rank() == 2 && layer.input(1).dim(1) == 5 &&
              bins.size() == 2,
          "it needs images of rank 4, regions [count, 5] and a pooled_shape of two numbers");
  return as_output(layer,
                   pool_bins(layer, cast(take(layer.input(1), 1, 0), DType::int64),
                             RoiPoolAxis(layer, 2, bins[0]), RoiPoolAxis(layer, 3, bins[1]), true));
}

}  // namespace

OperatorTable roi_operators() {
  return {{"MaxRoiPool", translate_max_roi_pool}, {"RoiAlign", translate_roi_align}};
}

}  // namespace falconet::onnx
