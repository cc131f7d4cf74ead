// LinearClassifier and LinearRegressor in the ai.onnx.ml domain.

#include "formats/onnx/ml/scores.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// x * coefficients^T + intercepts. The coefficients have a row for each class or target.
Value linear_scores(const LayerContext& layer) {
  const Value x = cast(as_samples(layer.input(0)), DType::float32);
  const Value coefficients = floats_of(layer, "coefficients");
  const Value intercepts = floats_of(layer, "intercepts");
  const SymInt count = coefficients.size() / std::max<int64_t>(x.dim(1), 1);
  require(count > 0 && count * x.dim(1) == coefficients.size() &&
              (intercepts.size() == 0 || intercepts.size() == count),
          "{} coefficients and {} intercepts don't suit {} features", coefficients.size(),
          intercepts.size(), x.dim(1));
  MatMul op;
  op.transpose_b = true;
  return matmul(x, reshape(coefficients, {count, x.dim(1)}),
                intercepts.size() > 0 ? intercepts : Value(), op);
}

Values translate_linear_classifier(const LayerContext& layer) {
  layer.flag("multi_class");  // It records how the model was fitted; post_transform has its effect.
  const Value labels = class_labels(layer, "classlabels_ints");
  const PostTransform transform = post_transform_of(layer);
  const Value scores = linear_scores(layer);
  if (scores.dim(1) == 1 && labels.size() == 2) {
    return {binary_label(labels, scores, 0), binary_scores(scores, transform, true)};
  }
  return {best_label(labels, scores), post_transformed(scores, transform)};
}

Value translate_linear_regressor(const LayerContext& layer) {
  const Value scores = linear_scores(layer);
  require(scores.dim(1) == layer.integer("targets", 1),
          "its coefficients don't suit {} features and {} targets", layer.input(0).dim(-1),
          layer.integer("targets", 1));
  return post_transformed(scores, post_transform_of(layer));
}

}  // namespace

OperatorTable ml_linear_operators() {
  return {{"LinearClassifier", translate_linear_classifier},
          {"LinearRegressor", translate_linear_regressor}};
}

}  // namespace falconet::onnx
