// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.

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

/// loss = -log_probabilities[label] * weight[label], or 0 where the label is `ignore_index`. The
/// "mean" reduction divides by the sum of those weights, rather than by the number of labels.
Value negative_log_likelihood(const LayerContext& layer, Value log_probabilities) {
  const Value labels = cast(layer.input(1), DType::int64);
  SymShape expected = log_probabilities.shape();
  require(expected.size() >= 2, "its input must be [batch, classes, ...]");
  expected.erase(expected.begin() + 1);
  require(labels.shape() == expected, "its labels must have the shape {}", expected);

  Value is_ignored;
  if (layer.has("ignore_index")) {
    is_ignored =
        map(Scalar::equal,
            {labels, layer.graph.integers({layer.integer("ignore_index")}, {DType::int64, {}})});
  }
  const auto masked = [&](Value x) {
    return is_ignored ? ops::select(is_ignored, scalar_like(x, 0), x) : x;
  };
  const Value classes = masked(labels);
  const Value weights =
      masked(layer.input(2) ? gather(widened(layer.input(2)), classes, 0)
                            : filled(layer.graph, {log_probabilities.dtype(), expected}, 1));
  const Value picked = squeeze(gather_elements(log_probabilities, unsqueeze(classes, {1}), 1), {1});
  const Value losses = masked(-picked * weights);

  enum class Summary : std::uint8_t { mean, sum, none };
  const auto summary = layer.choice<Summary>(
      "reduction", {{"mean", Summary::mean}, {"sum", Summary::sum}, {"none", Summary::none}});
  const Value result = summary == Summary::none ? losses : total(losses);
  return cast(summary == Summary::mean ? result / total(weights) : result, layer.input(0).dtype());
}

Values translate_softmax_cross_entropy_loss(const LayerContext& layer) {
  const Value log_probabilities = log_softmax(widened(layer.input(0)), 1);
  return {negative_log_likelihood(layer, log_probabilities),
          cast(log_probabilities, layer.input(0).dtype())};
}

}  // namespace

OperatorTable loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss",
       [](const LayerContext& layer) {
         return negative_log_likelihood(layer, widened(layer.input(0)));
       }},
      {"SoftmaxCrossEntropyLoss", translate_softmax_cross_entropy_loss},
  };
}

}  // namespace falconet::onnx
