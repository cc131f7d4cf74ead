// Tensors of sample positions are [1, region, bin row, bin column, sample]. The last axis holds one
// row of a bin's samples, and the rows are visited one after another, to bound the memory.

#include "ops/sampling/roi_pooling.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/sampling/sampler.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

constexpr int64_t max_samples = 4096;

Value per_region(Value x) { return reshape(x, {1, x.dim(0), 1, 1, 1}); }

/// The largest of the counts. Reading it ends a stage unless they are constant.
SymInt largest_count(Value counts) {
  return reduce(Reduction::max, cast(counts, DType::int64), {0, 1, 2, 3, 4}, false).sym_integer();
}

/// How many samples to take along a side of every bin, if the largest bin needs this many.
SymInt checked_samples(SymInt needed) {
  if (needed > max_samples) {
    fail(Error::Kind::limit, "a region's bins have more than {} samples a side", max_samples);
  }
  return std::max<SymInt>(needed, 1);
}

/// Gathering from 0, 1, 2... changes no valid index, and makes an invalid one an error.
Value checked_images(Value x, Value images) {
  return gather(iota(x.graph(), x.dim(0), DType::int64), images, 0);
}

void check_regions(Value x, Value corners, Value images, std::array<int64_t, 2> bins) {
  require(x.rank() == 4 && is_float(x.dtype()) && images.rank() == 1 &&
              corners.type() == Type(x.dtype(), {images.size(), 4}),
          "it needs float images of rank 4, regions [count, 4] of their type and batch indices "
          "[count], but has {}, {} and {}",
          x.type(), corners.type(), images.type());
  require(bins[0] > 0 && bins[1] > 0, "a region can't be pooled into {} by {} bins", bins[0],
          bins[1]);
}

Value at_least(Value x, double bound) { return map(Scalar::max, {x, scalar_like(x, bound)}); }

/// Moves an unused sample to position -1, where the Sampler reads zero.
Value or_outside(Value is_used, Value position) {
  return select(is_used, position, scalar_like(position, -1));
}

/// Sums the weighted pixels of each bin's samples, or takes their maximum. For `rows` and
/// `columns`, `taps(i)` gives the pixels that sample i reads along that axis, for i below
/// `samples`.
template <class Axis>
Value pool_bins(Value x, Value images, const Axis& rows, const Axis& columns, bool is_max) {
  const Sampler sampler(unsqueeze(x, {0}));
  const Taps image{{per_region(images), {}}};
  const Taps across = columns.taps(iota(x.graph(), columns.samples, x.dtype()));
  Value pooled;
  for (int64_t row = 0; row < rows.samples; ++row) {
    const Taps down = rows.taps(scalar_like(x, static_cast<double>(row)));
    for (const Value& term : sampler.terms({image, down, across})) {
      pooled = pooled ? map(is_max ? Scalar::max : Scalar::add, {pooled, term}) : term;
    }
  }
  return reduce(is_max ? Reduction::max : Reduction::sum, pooled, {4}, false);
}

/// Where RoiAlign samples along one spatial axis: 0 for rows, 1 for columns. Sample i of a bin lies
/// at start + (i + 0.5) * bin / count, and is interpolated linearly.
struct RoiAlignAxis {
  RoiAlignAxis(const RoiAlign& op, Value x, Value corners, int axis)
      : extent(x.dim(1 + axis)), is_max(op.is_max), samples(op.most_samples[axis]) {
    const Value first = per_region(take(corners, 1, 1 - axis));
    const Value size = per_region(take(corners, 1, 3 - axis)) - first;
    bin = (op.widens_small_regions ? at_least(size, 1) : size) / static_cast<double>(op.bins[axis]);
    start = first + iota(x.graph(), op.bins[axis], bin.dtype(), 2 + axis, 5) * bin;
    count = op.sampling_ratio > 0 ? scalar_like(bin, static_cast<double>(op.sampling_ratio))
                                  : map(Scalar::ceil, {bin});
  }

  /// All bins take as many samples as the largest needs. Beyond a bin's own count, a sample repeats
  /// the last one for a maximum, and is zero for a sum.
  Taps taps(Value sample) const {
    if (is_max) sample = at_least(map(Scalar::min, {sample, count - 1.0}), 0);
    const Value at = start + (sample + 0.5) * bin / at_least(count, 1);
    const auto end = static_cast<double>(extent);
    const Value is_near = map(Scalar::equal, {at, clamp(at, -1, end)});
    const Value is_used = map(Scalar::bit_and, {is_near, map(Scalar::less, {sample, count})});
    Taps pair = linear_taps(clamp(at, 0, std::max(end - 1, 0.0)));
    for (Tap& tap : pair) tap.position = or_outside(is_used, tap.position);
    return pair;
  }

  SymInt extent;
  bool is_max;
  SymInt samples;
  Value bin;
  Value start;
  Value count;
};

/// Where `max_roi_pool` samples along one spatial axis. Its bins are ranges of whole pixels.
struct RoiPoolAxis {
  RoiPoolAxis(Value x, Value exact_corners, int axis, int64_t bins) {
    const Value corners = map(Scalar::sign, {exact_corners}) *
                          map(Scalar::floor, {map(Scalar::abs, {exact_corners}) + 0.5});
    const Value first = per_region(take(corners, 1, 1 - axis));
    const Value bin = at_least(per_region(take(corners, 1, 3 - axis)) - first + 1.0, 1) /
                      static_cast<double>(bins);
    const Value steps = iota(x.graph(), bins, bin.dtype(), 2 + axis, 5);
    const auto extent = static_cast<double>(x.dim(1 + axis));
    start = clamp(first + map(Scalar::floor, {steps * bin}), 0, extent);
    end = clamp(first + map(Scalar::ceil, {(steps + 1.0) * bin}), 0, extent);
    samples = checked_samples(largest_count(end - start));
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

}  // namespace

std::string RoiAlign::attributes() const {
  return text("{} of {}x{} bins ratio {} samples {}x{}{}", is_max ? "max" : "mean", bins[0],
              bins[1], sampling_ratio, most_samples[0], most_samples[1],
              widens_small_regions ? " widening" : "");
}

SharedOp RoiAlign::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<RoiAlign>(*this);
  for (SymInt& samples : op->most_samples) update(samples);
  return op;
}

std::vector<Type> RoiAlign::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 3);
  const Value x = inputs[0];
  check_regions(x, inputs[1], inputs[2], bins);
  require(inputs[2].dtype() == DType::int64, "RoiAlign's indices must be int64, but are {}",
          inputs[2].type());
  for (const SymInt samples : most_samples) {
    require(samples > 0 && samples <= max_samples && sampling_ratio >= 0,
            "RoiAlign can't take {} samples a side", samples);
  }
  return {Type(x.dtype(), {inputs[1].dim(0), bins[0], bins[1], x.dim(3)})};
}

Values RoiAlign::decompose(const Values& inputs) const {
  const RoiAlignAxis rows(*this, inputs[0], inputs[1], 0);
  const RoiAlignAxis columns(*this, inputs[0], inputs[1], 1);
  const Value pooled = pool_bins(inputs[0], inputs[2], rows, columns, is_max);
  return {squeeze(is_max ? pooled : pooled / (at_least(rows.count, 1) * at_least(columns.count, 1)),
                  {0})};
}

Value roi_align(Value x, Value corners, Value images, RoiAlign op) {
  check_regions(x, corners, images, op.bins);
  for (int axis = 0; axis < 2; ++axis) {
    op.most_samples[axis] = checked_samples(
        op.sampling_ratio > 0 ? SymInt(op.sampling_ratio)
                              : largest_count(RoiAlignAxis(op, x, corners, axis).count));
  }
  return x.graph().apply(std::move(op), {x, corners, checked_images(x, images)});
}

Value max_roi_pool(Value x, Value corners, Value images, std::array<int64_t, 2> bins) {
  check_regions(x, corners, images, bins);
  const RoiPoolAxis rows(x, corners, 0, bins[0]);
  const RoiPoolAxis columns(x, corners, 1, bins[1]);
  return squeeze(pool_bins(x, checked_images(x, images), rows, columns, true), {0});
}

}  // namespace falconet::ops
