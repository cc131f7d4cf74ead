#include "formats/onnx/operators.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

Value total(Value x) { return reduce(Reduction::sum, reshape(x, {x.size()}), {0}, false); }

Value negative_log_likelihood(const Site& n, Value log_probabilities) {
  const Value labels = cast(n[1], DType::int64);
  Shape expected = log_probabilities.shape();
  require(expected.size() >= 2, "its input must be [batch, classes, ...]");
  expected.erase(expected.begin() + 1);
  require(labels.shape() == expected, "its labels must have the shape {}", expected);

  Value is_ignored;
  if (n.has("ignore_index")) {
    is_ignored = map(Scalar::equal,
                     {labels, n.graph.integers({n.integer("ignore_index")}, {DType::int64, {}})});
  }
  const auto masked = [&](Value x) {
    return is_ignored ? ops::select(is_ignored, scalar_like(x, 0), x) : x;
  };
  const Value classes = masked(labels);
  const Value weights = masked(n[2] ? gather(widened(n[2]), classes, 0)
                                    : filled(n.graph, {log_probabilities.dtype(), expected}, 1));
  const Value picked = squeeze(gather_elements(log_probabilities, unsqueeze(classes, {1}), 1), {1});
  const Value losses = masked(-picked * weights);

  enum class Summary : std::uint8_t { mean, sum, none };
  const auto summary = n.choice<Summary>(
      "reduction", {{"mean", Summary::mean}, {"sum", Summary::sum}, {"none", Summary::none}});
  const Value result = summary == Summary::none ? losses : total(losses);
  return cast(summary == Summary::mean ? result / total(weights) : result, n[0].dtype());
}

Values softmax_cross_entropy(const Site& n) {
  const Value log_probabilities = log_softmax(widened(n[0]), 1);
  return {negative_log_likelihood(n, log_probabilities), cast(log_probabilities, n[0].dtype())};
}

}  // namespace

Rules loss_rules() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](const Site& n) { return negative_log_likelihood(n, widened(n[0])); }},
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
  };
}

}  // namespace falconet::onnx
