#pragma once

// The small models that `check-plugin` runs: some for each kind of layer, and some of several
// layers.

#include <random>
#include <span>

#include "falconet/falconet.hpp"

namespace falconet::cli {

/// Builds one case in one type. An integer type is quantised, as TensorFlow Lite would have it.
class CaseBuilder : public Builder {
 public:
  explicit CaseBuilder(DType dtype) : dtype_(dtype) {}

  /// An input whose real values lie in [low, 2].
  Symbol data(const Shape& shape, float low = -2);
  /// A constant of the same kind, or of one number.
  Symbol constant(const Shape& shape, float low = -2);
  Symbol number(double value);
  /// Weights whose first axis is the output channel, and a bias for them.
  Symbol filter(const Shape& shape);
  Symbol bias(int64_t channels);
  /// The options of a layer whose results lie in [-bound, bound].
  Layer within(float bound) const { return {.quantisation = quantisation(bound)}; }
  /// Converts float32 to the case's type.
  Symbol converted(Symbol x, float bound);

  /// New values for all the inputs.
  std::vector<Tensor> random_inputs();

 private:
  bool is_quantised() const { return dtype_ != DType::float32 && dtype_ != DType::float16; }
  std::optional<Quantisation> quantisation(float bound) const;
  Tensor random_reals(const Shape& shape, float low, float high);

  DType dtype_;
  std::minstd_rand generator_;
  /// Each input's shape and least value.
  std::vector<std::pair<Shape, float>> inputs_;
};

struct PluginCase {
  const char* name;
  /// Adds the layers, and returns the last result.
  Symbol (*build)(CaseBuilder& b);
};

std::span<const PluginCase> plugin_cases();

}  // namespace falconet::cli
