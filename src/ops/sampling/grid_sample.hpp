#pragma once

// Reads an image at coordinates that are computed at run time.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Each filter's number is how many pixels it reads along an axis.
enum class SampleFilter : std::uint8_t { nearest = 1, linear = 2, cubic = 4 };

/// The parameter of Keys' cubic convolution kernel.
constexpr double cubic_sample_coefficient = -0.75;

/// What a filter reads outside the image. A reflection is about the centres of the outermost
/// pixels, or about their outer edges.
enum class SamplePadding : std::uint8_t {
  zeros,
  border,
  reflect_about_centres,
  reflect_about_edges
};

/// Inputs: x [batch, spatial..., channels], and for each spatial axis the float coordinates
/// [batch, points...], in which pixel i has its centre at i. The result is [batch, points...,
/// channels]. x is float unless the filter is `nearest`, which rounds ties to even.
struct GridSample final : Op {
  SampleFilter filter = SampleFilter::linear;
  SamplePadding padding = SamplePadding::zeros;

  std::string_view name() const override { return "GridSample"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

Value grid_sample(Value x, Values coordinates, GridSample op = {});

}  // namespace falconet::ops
