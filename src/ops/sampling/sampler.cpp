#include "ops/sampling/sampler.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/sampling/grid_sample.hpp"

namespace falconet::ops {
namespace {

/// Clamps an infinite coordinate to one far outside any image, so that its weights aren't NaN.
Value bounded(Value coordinate) { return clamp(coordinate, -0x1p40, 0x1p40); }

/// A choice of one tap on each of the axes so far: its flat position, and its combined weight.
struct Corner {
  Value position;
  Value is_inside;
  Value weight;
};

Corner extended(const Corner& corner, const Tap& tap, int64_t extent) {
  const Value position = cast(tap.position, DType::int64);
  const Value end = scalar_like(position, static_cast<double>(extent));
  const Value is_inside =
      map(Scalar::bit_and, {map(Scalar::less_equal, {scalar_like(position, 0), position}),
                            map(Scalar::less, {position, end})});
  if (!corner.position) return {position, is_inside, tap.weight};
  const Value either = corner.weight ? corner.weight : tap.weight;
  return {corner.position * end + position, map(Scalar::bit_and, {corner.is_inside, is_inside}),
          corner.weight && tap.weight ? corner.weight * tap.weight : either};
}

}  // namespace

Taps linear_taps(Value coordinate) {
  const Value at = bounded(coordinate);
  const Value low = map(Scalar::floor, {at});
  const Value fraction = at - low;
  return {{low, 1.0 - fraction}, {low + 1.0, fraction}};
}

/// The polynomials are factored, so that rounding can't give a weight near 0 the wrong sign.
Taps cubic_taps(Value coordinate) {
  constexpr double a = cubic_sample_coefficient;
  const Taps pair = linear_taps(coordinate);
  const Value rest = pair[0].weight;
  const Value fraction = pair[1].weight;
  const auto inner = [](Value d) { return (1.0 - d * (a + 2)) * d + 1.0; };
  const Value outer = fraction * rest * a;
  return {{pair[0].position - 1.0, outer * rest},
          {pair[0].position, inner(fraction) * rest},
          {pair[1].position, inner(rest) * fraction},
          {pair[1].position + 1.0, outer * fraction}};
}

Sampler::Sampler(Value x) : extents_(x.shape().begin() + 1, x.shape().end() - 1) {
  pixels_ = pad(reshape(x, {x.dim(0), element_count(extents_), x.dim(-1)}), {0, 0, 0}, {0, 1, 0});
}

Values Sampler::terms(const std::vector<Taps>& taps) const {
  constexpr size_t max_corners = 256;
  std::vector<Corner> corners(1);
  for (size_t axis = 0; axis < extents_.size(); ++axis) {
    if (corners.size() * taps[axis].size() > max_corners) {
      fail(Error::Kind::limit, "each sample would read more than {} elements", max_corners);
    }
    std::vector<Corner> longer;
    for (const Corner& corner : corners) {
      for (const Tap& tap : taps[axis]) longer.push_back(extended(corner, tap, extents_[axis]));
    }
    corners = std::move(longer);
  }
  Values terms;
  for (const auto& [position, is_inside, weight] : corners) {
    const Value outside = scalar_like(position, static_cast<double>(pixels_.dim(1) - 1));
    const Value pixel = gather(pixels_, select(is_inside, position, outside), 1, 1);
    terms.push_back(weight ? pixel * unsqueeze(cast(weight, pixel.dtype()), {-1}) : pixel);
  }
  return terms;
}

Value Sampler::sum(const std::vector<Taps>& taps) const {
  Value total;
  for (const Value& term : terms(taps)) total = total ? total + term : term;
  return total;
}

}  // namespace falconet::ops
