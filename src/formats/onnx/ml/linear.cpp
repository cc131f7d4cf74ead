// ai.onnx.ml's linear models.

#include "formats/onnx/ml/scores.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The coefficients are a row for each score.
Value linear_scores(const Site& n) {
  const Value x = cast(as_samples(n[0]), DType::float32);
  const Value coefficients = floats_of(n, "coefficients");
  const Value intercepts = floats_of(n, "intercepts");
  const int64_t count = coefficients.size() / std::max<int64_t>(x.dim(1), 1);
  require(count > 0 && count * x.dim(1) == coefficients.size() &&
              (intercepts.size() == 0 || intercepts.size() == count),
          "{} coefficients and {} intercepts don't suit {} features", coefficients.size(),
          intercepts.size(), x.dim(1));
  MatMul op;
  op.transpose_b = true;
  return matmul(x, reshape(coefficients, {count, x.dim(1)}),
                intercepts.size() > 0 ? intercepts : Value(), op);
}

Values linear_classifier(const Site& n) {
  n.flag("multi_class");  // It records how the model was fitted; post_transform has its effect.
  const Value labels = class_labels(n, "classlabels_ints");
  const PostTransform transform = post_transform_of(n);
  const Value scores = linear_scores(n);
  if (scores.dim(1) == 1 && labels.size() == 2) {
    return {binary_label(labels, scores, 0), binary_scores(scores, transform, true)};
  }
  return {best_label(labels, scores), transformed(scores, transform)};
}

Value linear_regressor(const Site& n) {
  const Value scores = linear_scores(n);
  require(scores.dim(1) == n.integer("targets", 1),
          "its coefficients don't suit {} features and {} targets", n[0].dim(-1),
          n.integer("targets", 1));
  return transformed(scores, post_transform_of(n));
}

}  // namespace

Rules ml_linear_rules() {
  return {{"LinearClassifier", linear_classifier}, {"LinearRegressor", linear_regressor}};
}

}  // namespace falconet::onnx
