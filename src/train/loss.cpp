#include "train/loss.hpp"

#include <algorithm>

#include "base/alignment.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "train/arguments.hpp"
#include "train/gradient_rules.hpp"

namespace falconet::train {
namespace {

using namespace ops;

Value real(Value x) { return cast(dequantise(x), DType::float32); }

/// The value from which x is made by only reshapes and casts between float types.
Value behind_conversions(Value x) {
  while (true) {
    x = passes::behind_views(x);
    const passes::Operation operation = passes::operation_of(x);
    const Value operand = operation.operands[0].value;
    if (operation.op != Scalar::cast || !operand || !is_float(operand.dtype())) return x;
    x = operand;
  }
}

/// The axis of `shape` that holds the same elements as an axis of x, or -1.
int same_axis(Value x, int axis, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  for (int other = 1; other < rank; ++other) {
    if (shape[other] == x.dim(axis) &&
        element_count(shape, other + 1, rank) == element_count(x.shape(), axis + 1, x.rank())) {
      return other;
    }
  }
  return -1;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Tensor as_labels(const Tensor& targets, Shape shape, int64_t classes) {
  Tensor labels(DType::int32, std::move(shape));
  const std::span<int32_t> numbers = labels.values<int32_t>();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const int64_t label = load_integer(targets.data(), targets.dtype(), i);
    expect(label >= 0 && label < classes,
           "label {} is {}, but the model has {} classes, counted from 0; if yours are others, "
           "replace its classifier with `classes`",
           i, label, classes);
    numbers[i] = static_cast<int32_t>(label);
  }
  return labels;
}

Tensor as_reals(const Tensor& targets, const Shape& shape, bool are_probabilities) {
  Tensor reals(DType::float32, shape);
  const std::span<float> numbers = reals.values<float>();
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const double number = load_real(targets.data(), targets.dtype(), i);
    expect(!are_probabilities || (number >= 0 && number <= 1),
           "element {} of the targets is {}, but probabilities lie between 0 and 1", i, number);
    numbers[i] = static_cast<float>(number);
  }
  return reals;
}

/// The loss, its gradient and whether the prediction is right, before any reduction over the batch.
struct UnreducedLoss {
  Value losses;
  Value gradient;
  Value is_right;
};

UnreducedLoss cross_entropy(Value logits, int axis, Value targets) {
  const auto sum = [&](Value x) { return reduce(Reduction::sum, x, {axis}, true); };
  const auto best = [&](Value x) {
    return cast(arg_reduce(Reduction::arg_max, x, axis, true), DType::int32);
  };
  const bool has_labels = targets.dtype() == DType::int32;
  const Value labels = has_labels ? targets : best(targets);
  if (has_labels) {
    const Value classes = iota(logits.graph(), logits.dim(axis), DType::int32, axis, logits.rank());
    targets = cast(map(Scalar::equal, {labels, classes}), DType::float32);
  }
  const Value shifted = logits - reduce(Reduction::max, logits, {axis}, true);
  const Value powers = map(Scalar::exp, {shifted});
  const Value total = sum(powers);
  const Value negative_log_probability = map(Scalar::log, {total}) - shifted;
  // A class that is masked with -infinity costs nothing unless it is a target.
  const Value is_target = map(Scalar::less, {scalar_like(targets, 0), targets});
  const Value probabilities = powers / total;
  return {sum(where(is_target, targets * negative_log_probability)),
          (has_labels ? probabilities : probabilities * sum(targets)) - targets,
          map(Scalar::equal, {best(logits), labels})};
}

UnreducedLoss binary_cross_entropy(Value logits, Value targets) {
  const auto above = [](Value x, double bound) {
    return map(Scalar::less, {scalar_like(x, bound), x});
  };
  return {softplus(logits) - logits * targets, sigmoid(logits) - targets,
          map(Scalar::equal, {above(logits, 0), above(targets, 0.5)})};
}

UnreducedLoss squared_error(Value values, Value targets) {
  const Value error = values - targets;
  return {error * error, error * 2.0, {}};
}

}  // namespace

LossKind loss_named(std::string_view name) {
  return static_cast<LossKind>(
      choose("loss", name, {"cross_entropy", "binary_cross_entropy", "mse"}));
}

Value activate(LossKind kind, Value logits) {
  if (kind == LossKind::cross_entropy) return softmax(logits, -1);
  return kind == LossKind::binary_cross_entropy ? sigmoid(logits) : logits;
}

Scores::Scores(LossKind kind, Value output) : values(real(output)), axis(output.rank() - 1) {
  while (axis > 1 && output.dim(axis) == 1) --axis;
  if (kind == LossKind::mse) return;
  const Value last = behind_conversions(output);
  const auto* softmax = passes::made_by<Softmax>(last);
  const bool is_sigmoid = passes::operation_of(last).op == Scalar::sigmoid;
  if (kind == LossKind::binary_cross_entropy) {
    expect(softmax == nullptr, "the model ends in a softmax, so its loss is cross_entropy");
    if (is_sigmoid) values = reshape(real(passes::input_of(last)), output.shape());
    return;
  }
  expect(!is_sigmoid, "the model ends in a sigmoid, so its loss is binary_cross_entropy");
  expect(axis > 0 && output.dim(axis) > 1,
         "the model gives one number for each sample, so its loss is binary_cross_entropy or mse");
  if (softmax != nullptr) {
    axis = same_axis(last, softmax->axis, output.shape());
    if (axis < 0)
      unsupported("the model's output {} has no axis for its softmax's classes", output.type());
    values = reshape(real(passes::input_of(last)) * softmax->beta, output.shape());
  } else if (const Node* node = last.producer(); node && node->as<Transpose>()) {
    // An exporter that has changed the layout leaves a Transpose after the softmax.
    const std::vector<int>& order = node->as<Transpose>()->order;
    if (!passes::made_by<Softmax>(node->inputs[0]) || last.shape() != output.shape()) return;
    const Scores inner(kind, node->inputs[0]);
    values = transpose(inner.values, {order.begin(), order.end()});
    axis = static_cast<int>(std::ranges::find(order, inner.axis) - order.begin());
  }
}

Tensor prepare_targets(LossKind kind, const Shape& output, int class_axis, const Tensor& targets) {
  expect(targets && targets.dtype() != DType::complex64,
         "the targets must be a tensor of real numbers");
  const Shape& given = targets.shape();
  const auto suits = [&](const Shape& shape) {
    return !given.empty() && given[0] == shape[0] && without_ones(given) == without_ones(shape);
  };
  if (suits(output)) return as_reals(aligned(targets), output, kind != LossKind::mse);
  expect(kind == LossKind::cross_entropy, "the targets have the shape {}, but the output has {}",
         given, output);

  // Without a softmax, the axis of the classes is only a guess. If the labels don't suit it, they
  // may suit channels first.
  Shape shape = output;
  shape[class_axis] = 1;
  if (!suits(shape) && output.size() > 2) {
    Shape channels_first = output;
    channels_first[1] = 1;
    if (suits(channels_first)) shape = channels_first;
  }
  expect(suits(shape),
         "the targets have the shape {}, but must be probabilities of {}, or labels without the "
         "axis of the classes",
         given, output);
  expect(is_integer(targets.dtype()), "labels must be integers, but these are {}", targets.dtype());
  const int64_t classes = element_count(output) / element_count(shape);
  return as_labels(aligned(targets), std::move(shape), classes);
}

Loss add_loss(LossKind kind, const Scores& scores, Value targets, Value weights) {
  const Value x = scores.values;
  int axis = scores.axis;
  if (targets.dtype() == DType::int32 && targets.dim(axis) != 1) axis = 1;
  const UnreducedLoss terms = kind == LossKind::cross_entropy ? cross_entropy(x, axis, targets)
                              : kind == LossKind::binary_cross_entropy
                                  ? binary_cross_entropy(x, targets)
                                  : squared_error(x, targets);
  Shape along(x.rank(), 1);
  along[0] = x.dim(0);
  const int64_t answers = terms.losses.size();
  const Value shares =
      reshape(weights, along) * (static_cast<double>(x.dim(0)) / static_cast<double>(answers));
  Loss loss{sum_to(terms.losses * shares, {}), {}, terms.gradient * shares};
  if (terms.is_right) {
    loss.accuracy = sum_to(cast(terms.is_right, DType::float32), {}) / static_cast<double>(answers);
  }
  return loss;
}

}  // namespace falconet::train
