// GridSample and RoiAlign, against their decompositions.

#include "backends/trial.hpp"
#include "ops/sampling/grid_sample.hpp"
#include "ops/sampling/roi_pooling.hpp"

namespace falconet::testing {
namespace {

/// It has few numbers that aren't finite, since each spoils every sample near it.
Value sampled_image(Trial& trial, const Shape& shape) {
  const Type type{DType::float32, shape};
  const Bytes pixels = trial.tensor(type);
  for (int64_t i = trial.pick({0, 0, 3}); i > 0; --i) {
    store_real(pixels.data(), type.dtype, trial.between(0, type.size() - 1),
               trial.pick<double>({INFINITY, -INFINITY, NAN}));
  }
  return trial.input(type, pixels);
}

Value sampled_coordinates(Trial& trial, const Shape& shape, int64_t extent, double odd_share) {
  const Type type{DType::float32, shape};
  const auto size = static_cast<double>(extent);
  const Bytes coordinates = trial.tensor(type, -0.5 * size - 2, 1.5 * size + 2);
  trial.add_corner_cases(coordinates, type, odd_share);
  return trial.input(type, coordinates);
}

TEST(Sampling, GridSample) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    using enum ops::SamplePadding;
    using enum ops::SampleFilter;
    const Shape points{trial.between(1, 2), trial.between(1, 3), trial.between(1, 50)};
    Shape image{points[0]};
    Values coordinates;
    for (int64_t axes = trial.pick({1, 2, 2, 2, 3}); axes > 0; --axes) {
      image.push_back(trial.between(1, 9));
      coordinates.push_back(sampled_coordinates(trial, points, image.back(), 0.15));
    }
    image.push_back(trial.pick<int64_t>({1, 1, 2, 3, 5, 16, 35, 83}));
    const Value x = sampled_image(trial, image);
    Values results;
    for (const ops::SampleFilter filter : {nearest, linear, cubic}) {
      ops::GridSample op;
      op.filter = filter;
      op.padding = trial.pick({zeros, border, reflect_about_centres, reflect_about_edges});
      results.push_back(ops::grid_sample(x, coordinates, op));
    }
    return results;
  });
}

TEST(Sampling, ACubicWeightNearZeroKeepsItsSign) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const Type image{DType::float32, {1, 4, 1}};
    const Bytes pixels = trial.tensor(image);
    pixels.as<float>()[trial.between(0, 3)] = INFINITY;
    const Value near_a_centre = trial.input({DType::float32, {1, 200}}, 1.999, 2.001);
    ops::GridSample op;
    op.filter = ops::SampleFilter::cubic;
    return Values{ops::grid_sample(trial.input(image, pixels), {near_a_centre}, op)};
  });
}

TEST(Sampling, RoiAlign) {
  hold_against_reference(reordered_sums, [](Trial& trial) {
    const Shape image{2, trial.between(1, 12), trial.between(1, 12),
                      trial.pick<int64_t>({1, 3, 16, 37, 83})};
    const int64_t regions = trial.between(1, 12);
    const Values inputs{sampled_image(trial, image),
                        sampled_coordinates(trial, {regions, 4}, 8, trial.pick({0.0, 0.1})),
                        trial.input({DType::int64, {regions}}, 0, trial.pick({1.0, 1.0, 2.0}))};
    Values results;
    for (const bool is_max : {false, true}) {
      ops::RoiAlign op;
      op.bins = {trial.between(1, 4), trial.between(1, 4)};
      op.sampling_ratio = trial.pick({0, 0, 1, 2, 3});
      op.most_samples.fill(op.sampling_ratio > 0 ? op.sampling_ratio : 6);
      op.widens_small_regions = trial.chance(0.5);
      op.is_max = is_max;
      results.push_back(trial.graph.apply(op, inputs));
    }
    return results;
  });
}

}  // namespace
}  // namespace falconet::testing
