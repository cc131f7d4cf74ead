#pragma once

// The loss functions, as nodes that are added after the forward graph.

#include "falconet/trainer.hpp"
#include "ir/graph.hpp"

namespace falconet::train {

enum class LossKind : std::uint8_t { cross_entropy, binary_cross_entropy, mse };

/// For an unknown name, it throws an Error that lists the known ones.
LossKind loss_named(std::string_view name);

/// Applies the activation that suits the loss (softmax, sigmoid or none) to a new classifier's
/// logits.
Value activate(LossKind kind, Value logits);

/// The float32 values on which the loss is computed. They are the logits if the model ends in a
/// softmax or a sigmoid, and otherwise its output.
struct Scores {
  Scores(LossKind kind, Value output);

  Value values;
  /// The axis of the classes.
  int axis = 0;
};

/// A batch's targets, checked against an output and converted to what the graph takes: int32 labels
/// whose shape is the output's with 1 for the classes, or float32 in the output's shape.
Tensor prepare_targets(LossKind kind, const Shape& output, int class_axis, const Tensor& targets);

struct Loss {
  /// The weighted mean of the loss over the batch, of rank 0.
  Value mean;
  /// The share of right answers, of rank 0. Absent for a regression.
  Value accuracy;
  /// The gradient of `mean` with respect to the scores. It is written out rather than derived
  /// automatically, so that it is numerically stable for logits of any size.
  Value gradient;
};

/// `weights` is [batch], and adds up to 1.
Loss add_loss(LossKind kind, const Scores& scores, Value targets, Value weights);

}  // namespace falconet::train
