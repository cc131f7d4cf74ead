// SVMClassifier and SVMRegressor in the ai.onnx.ml domain, whose attributes are laid out as
// LIBSVM's models are. A "kernel" in this file is an SVM's kernel function.

#include "base/call_context.hpp"
#include "formats/onnx/ml/distances.hpp"
#include "formats/onnx/ml/scores.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value dot_products(Value x, Value rows) {
  MatMul op;
  op.transpose_b = true;
  return matmul(x, rows, {}, op);
}

/// A list attribute that must hold `rows` * `columns` numbers.
Value matrix_of(const LayerContext& layer, std::string_view name, int64_t rows, int64_t columns) {
  const Value list = floats_of(layer, name);
  require(list.size() == element_count(SymShape{rows, columns}),
          "'{}' has {} numbers, but needs {} by {}", name, list.size(), rows, columns);
  return reshape(list, {rows, columns});
}

/// The kernel function between each sample and each of `count` support vectors, as [rows, count]. A
/// model with no support vectors is linear, so the features themselves are returned.
Value kernel_values(const LayerContext& layer, int64_t count) {
  enum class Kernel : std::uint8_t { linear, polynomial, rbf, sigmoid };
  const auto kernel = layer.choice<Kernel>("kernel_type", {{"LINEAR", Kernel::linear},
                                                           {"POLY", Kernel::polynomial},
                                                           {"RBF", Kernel::rbf},
                                                           {"SIGMOID", Kernel::sigmoid}});
  const std::vector<float> parameters = layer.reals("kernel_params", {0, 0, 0});
  require(parameters.size() == 3, "kernel_params must hold gamma, coef0 and the degree");
  const double gamma = parameters[0];
  const Value x = cast(as_samples(layer.input(0)), DType::float32);
  const Value vectors = matrix_of(layer, "support_vectors", count, x.dim(1));
  if (count == 0) return x;
  if (kernel == Kernel::rbf) return map(Scalar::exp, {squared_distances(x, vectors) * -gamma});
  const Value products = dot_products(x, vectors);
  if (kernel == Kernel::linear) return products;
  const Value shifted = products * gamma + parameters[1];
  if (kernel == Kernel::sigmoid) return ops::tanh(shifted);
  return map(Scalar::pow, {shifted, scalar_like(x, parameters[2])});
}

/// Scores that are each one weighted sum of the kernel's values, plus the first of `rho`.
Value weighted_sums(const LayerContext& layer, Value kernel, int64_t count) {
  const std::vector<float> rho = layer.reals("rho");
  require(!rho.empty(), "the attribute 'rho' is missing");
  return dot_products(kernel, matrix_of(layer, "coefficients", count, kernel.dim(1))) + rho.front();
}

Value translate_svm_regressor(const LayerContext& layer) {
  const Value y = weighted_sums(layer, kernel_values(layer, layer.integer("n_supports", 0)), 1);
  const PostTransform transform = post_transform_of(layer);
  if (!layer.flag("one_class")) return post_transformed(y, transform);
  return ops::select(map(Scalar::less, {scalar_like(y, 0), y}), scalar_like(y, 1),
                     scalar_like(y, -1));
}

/// The one-versus-one decision values [rows, pairs]. That for the classes i < j is positive where i
/// wins. A support vector has a coefficient for each class but its own.
Value pairwise_decisions(const LayerContext& layer, Value kernel,
                         const std::vector<int64_t>& counts) {
  const int64_t classes = std::ssize(counts);
  const int64_t pairs = classes * (classes - 1) / 2;
  const Value coefficients = matrix_of(layer, "coefficients", classes - 1, kernel.dim(1));
  const Value rho = matrix_of(layer, "rho", 1, pairs);
  Values per_class;
  int64_t first = 0;
  for (const int64_t count : counts) {
    per_class.push_back(
        dot_products(slice(kernel, 1, {first, count}), slice(coefficients, 1, {first, count})));
    first += count;
  }
  std::vector<int64_t> of_first;
  std::vector<int64_t> of_second;
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      of_first.push_back(i * (classes - 1) + j - 1);
      of_second.push_back(j * (classes - 1) + i);
    }
  }
  const Value all = concat(per_class, 1);
  const Value firsts = gather(all, layer.graph.integers(of_first, {DType::int64, {pairs}}), 1);
  return firsts + gather(all, layer.graph.integers(of_second, {DType::int64, {pairs}}), 1) + rho;
}

/// Expands one-versus-one results into a square table. `wins` [rows, pairs] is the probability, or
/// the 0 or 1, that the first class of each pair wins. The result [classes, classes, rows] is that
/// of class i beating class j, and is 0 where i = j.
Value pairwise_table(Value wins, int64_t classes) {
  const SymInt pairs = wins.dim(1);
  std::vector<int64_t> sources = table_of<int64_t>(classes * classes);
  for (int64_t i = 0, pair = 0; i < classes; ++i) {
    sources[i * classes + i] = 2 * pairs;
    for (int64_t j = i + 1; j < classes; ++j, ++pair) {
      sources[i * classes + j] = pair;
      sources[j * classes + i] = pairs + pair;
    }
  }
  Graph& graph = wins.graph();
  const Value by_pair = transpose(wins, {1, 0});
  const Value zeros = filled(graph, {wins.dtype(), {1, wins.dim(0)}}, 0);
  return gather(concat({by_pair, 1.0 - by_pair, zeros}, 0),
                graph.integers(sources, {DType::int64, {classes, classes}}), 0);
}

/// Class probabilities [rows, classes] from a `pairwise_table` of probabilities, by the second
/// method of Wu, Lin and Weng (2004): coordinate descent on p'Qp, where p sums to 1.
///
/// LIBSVM stops at a loose tolerance, so its results are matched only by making the same updates
/// and stopping each row after the same sweep. The sweeps are unrolled, and a row that has
/// converged no longer changes.
Value coupled_probabilities(Value r) {
  // LIBSVM allows 100, but random contests among 2 to 60 classes were all done within 7.
  constexpr int sweeps = 12;
  Graph& graph = r.graph();
  const SymInt classes = r.dim(0);
  const auto sum = [](Value x, int64_t axis) { return reduce(Reduction::sum, x, {axis}, false); };
  const Value identity =
      one_hot(iota(graph, classes, DType::int64), classes, 1, scalar_like(r, 1), scalar_like(r, 0));
  const Value diagonal = sum(r * r, 0);
  const Value q = unsqueeze(identity, {2}) * diagonal - r * transpose(r, {1, 0, 2});
  const Value tolerance = scalar_like(r, 0.005 / static_cast<double>(classes));

  Value p = filled(graph, diagonal.type(), 1 / static_cast<double>(classes));
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    throw_if_stopped();
    Value qp = sum(q * p, 1);
    const Value error = reduce(Reduction::max, map(Scalar::abs, {qp - sum(p * qp, 0)}), {0}, false);
    const Value is_done = map(Scalar::less, {error, tolerance});
    for (int64_t i = 0; i < classes; ++i) {
      const Value step = ops::select(is_done, scalar_like(r, 0),
                                     (sum(p * qp, 0) - take(qp, 0, i)) / take(diagonal, 0, i));
      p = (p + step * slice(identity, 1, {i, 1})) / (step + 1.0);
      qp = (qp + step * take(q, 0, i)) / (step + 1.0);
    }
  }
  return transpose(p, {1, 0});
}

Values translate_svm_classifier(const LayerContext& layer) {
  const Value labels = class_labels(layer, "classlabels_ints");
  const int64_t classes = labels.size();
  const PostTransform transform = post_transform_of(layer);
  const bool is_calibrated = layer.reals("prob_a").size() + layer.reals("prob_b").size() > 0;
  const std::vector<int64_t> counts = layer.integers("vectors_per_class");
  int64_t vectors = 0;
  for (const int64_t count : counts) {
    require(count >= 0, "a class can't have {} support vectors", count);
    vectors = checked_add(vectors, count);
  }
  const Value kernel = kernel_values(layer, vectors);
  if (vectors == 0) {
    const Value scores = weighted_sums(layer, kernel, classes);
    return {best_label(labels, scores), post_transformed(scores, transform)};
  }
  require(std::ssize(counts) == classes && classes > 1,
          "it has support vectors for {} classes and {} labels, but needs two or more of each",
          counts.size(), classes);

  const Value decisions = pairwise_decisions(layer, kernel, counts);
  const Value wins = cast(map(Scalar::less, {scalar_like(kernel, 0), decisions}), DType::float32);
  const Value votes = reduce(Reduction::sum, pairwise_table(wins, classes), {1}, false);
  const Value label = best_label(labels, transpose(votes, {1, 0}));
  if (!is_calibrated) {
    return {label, classes > 2
                       ? post_transformed(decisions, transform)
                       : binary_scores(decisions, transform, transform != PostTransform::none)};
  }
  // Platt scaling turns each decision into a probability.
  const Value slopes = matrix_of(layer, "prob_a", 1, decisions.dim(1));
  const Value offsets = matrix_of(layer, "prob_b", 1, decisions.dim(1));
  const Value chances = clamp(sigmoid(-(decisions * slopes + offsets)), 1e-7, 1 - 1e-7);
  return {label,
          post_transformed(coupled_probabilities(pairwise_table(chances, classes)), transform)};
}

}  // namespace

OperatorTable ml_svm_operators() {
  return {{"SVMClassifier", translate_svm_classifier}, {"SVMRegressor", translate_svm_regressor}};
}

}  // namespace falconet::onnx
