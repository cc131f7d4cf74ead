#include "ops/sampling/grid_sample.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/sampling/sampler.hpp"

namespace falconet::ops {
namespace {

Taps filter_taps(Value coordinate, SampleFilter filter) {
  if (filter == SampleFilter::nearest) return {{map(Scalar::round, {coordinate}), {}}};
  return filter == SampleFilter::linear ? linear_taps(coordinate) : cubic_taps(coordinate);
}

Value padded_position(Value position, double extent, SamplePadding padding) {
  if (padding == SamplePadding::zeros) return position;
  if (padding == SamplePadding::border || extent <= 1) {
    return clamp(position, 0, std::max(extent - 1, 0.0));
  }
  const bool about_centres = padding == SamplePadding::reflect_about_centres;
  const double first = about_centres ? 0 : -0.5;
  const double span = about_centres ? extent - 1 : extent;
  const Value phase = map(Scalar::floor_mod, {position - first, scalar_like(position, 2 * span)});
  return (first + span) - map(Scalar::abs, {phase - span});
}

}  // namespace

std::string GridSample::attributes() const {
  constexpr std::array filters{"nearest", "linear", "cubic"};
  constexpr std::array paddings{"zeros", "border", "reflected about centres",
                                "reflected about edges"};
  return text("{} {}", filters.at(static_cast<size_t>(filter) / 2),
              paddings.at(static_cast<size_t>(padding)));
}

std::vector<Type> GridSample::result_types(const Values& inputs) const {
  require(inputs.size() >= 2 && inputs[0].rank() == std::ssize(inputs) + 1,
          "GridSample needs an image, and coordinates for each of its spatial axes");
  const Type& x = inputs[0].type();
  require(!x.is_per_axis() && (filter == SampleFilter::nearest || is_float(x.dtype)),
          "GridSample can't interpolate {}", x);
  const Type& points = inputs[1].type();
  for (size_t i = 1; i < inputs.size(); ++i) {
    require(is_float(points.dtype) && points.rank() > 0 && points.shape[0] == x.shape[0] &&
                inputs[i].type() == points,
            "the coordinates {} don't suit the image {}", inputs[i].type(), x);
  }
  Type result(x, points.shape);
  result.shape.push_back(x.shape.back());
  return {std::move(result)};
}

Values GridSample::decompose(const Values& inputs) const {
  std::vector<Taps> taps;
  for (int axis = 1; axis < std::ssize(inputs); ++axis) {
    for (Tap& tap : taps.emplace_back(filter_taps(inputs[axis], filter))) {
      tap.position =
          padded_position(tap.position, static_cast<double>(inputs[0].dim(axis)), padding);
    }
  }
  return {Sampler(inputs[0]).sum(taps)};
}

Value grid_sample(Value x, Values coordinates, GridSample op) {
  coordinates.insert(coordinates.begin(), x);
  return x.graph().apply(std::move(op), std::move(coordinates));
}

}  // namespace falconet::ops
