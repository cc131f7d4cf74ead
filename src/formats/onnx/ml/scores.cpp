#include "formats/onnx/ml/scores.hpp"

#include <numbers>

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The normal distribution's quantile, by Winitzki's approximation of the inverse error function.
/// It is good to 0.2%, and is what ONNX's reference and ONNX Runtime both compute.
Value probit(Value probability) {
  constexpr double a = 0.147;
  const Value x = probability * 2.0 - 1.0;
  const Value logarithm = map(Scalar::log, {(1.0 - x) * (x + 1.0)});
  const Value middle = logarithm * 0.5 + 2 / (std::numbers::pi * a);
  const Value square = map(Scalar::sqrt, {middle * middle - logarithm / a}) - middle;
  // Near a probability of one half, rounding could leave the square just below zero.
  return map(Scalar::sign, {x}) * map(Scalar::sqrt, {map(Scalar::abs, {square}) * 2.0});
}

/// A softmax in which a score of zero stays zero.
Value softmax_zero(Value scores) {
  const Value largest = reduce(Reduction::max, scores, {1}, true);
  const Value is_zero =
      map(Scalar::less_equal, {map(Scalar::abs, {scores}), scalar_like(scores, 1e-7)});
  const Value powers =
      ops::select(is_zero, scalar_like(scores, 0), map(Scalar::exp, {scores - largest}));
  return powers / reduce(Reduction::sum, powers, {1}, true);
}

}  // namespace

Value as_samples(Value x) {
  require(x.rank() == 1 || x.rank() == 2, "it needs [rows, features] or one row, but has {}",
          x.type());
  return x.rank() == 1 ? unsqueeze(x, {0}) : x;
}

Value floats_of(const LayerContext& layer, std::string_view name) {
  const std::vector<float> list = layer.reals(name);
  return layer.graph.reals({list.begin(), list.end()}, {DType::float32, {std::ssize(list)}});
}

Value integers_of(const LayerContext& layer, std::string_view name) {
  const std::vector<int64_t> list = layer.integers(name);
  return layer.graph.integers(list, {DType::int64, {std::ssize(list)}});
}

Value tensor_of(const LayerContext& layer, std::string_view name) {
  const Literal& tensor = layer.tensor(name);
  return layer.graph.constant({tensor.type.dtype, {tensor.type.size()}}, tensor.contents);
}

PostTransform post_transform_of(const LayerContext& layer) {
  return layer.choice<PostTransform>("post_transform",
                                     {{"NONE", PostTransform::none},
                                      {"SOFTMAX", PostTransform::softmax},
                                      {"LOGISTIC", PostTransform::logistic},
                                      {"SOFTMAX_ZERO", PostTransform::softmax_zero},
                                      {"PROBIT", PostTransform::probit}});
}

Value post_transformed(Value scores, PostTransform transform) {
  if (transform == PostTransform::probit) return probit(scores);
  if (transform == PostTransform::none || scores.dim(1) == 1) return scores;
  if (transform == PostTransform::logistic) return sigmoid(scores);
  return transform == PostTransform::softmax ? softmax(scores, 1) : softmax_zero(scores);
}

Value binary_scores(Value second, PostTransform transform, bool is_probability) {
  if (transform == PostTransform::logistic) return sigmoid(concat({-second, second}, 1));
  if (transform == PostTransform::probit) return probit(concat({1.0 - second, second}, 1));
  return concat({is_probability ? 1.0 - second : -second, second}, 1);
}

Value class_labels(const LayerContext& layer, std::string_view name) {
  if (!layer.strings("classlabels_strings").empty()) {
    unsupported("class labels that are strings aren't supported; export the model with integers");
  }
  const Value labels = integers_of(layer, name);
  require(labels.size() > 0, "the attribute '{}' is missing", name);
  return labels;
}

Value best_label(Value labels, Value scores) {
  require(labels.size() == scores.dim(1), "it has {} labels for {} classes", labels.size(),
          scores.dim(1));
  return gather(labels, arg_reduce(Reduction::arg_max, scores, 1, false), 0);
}

Value binary_label(Value labels, Value score, double threshold) {
  const Value is_second = map(Scalar::less, {scalar_like(score, threshold), squeeze(score, {1})});
  return gather(labels, cast(is_second, DType::int32), 0);
}

}  // namespace falconet::onnx
