#pragma once

#include "falconet/trainer.hpp"
#include "ir/graph.hpp"

namespace falconet::train {

enum class LossKind : std::uint8_t { cross_entropy, binary_cross_entropy, mse };

/// Throws an Error that lists the names.
LossKind loss_named(std::string_view name);

/// What turns a new classifier's logits into the model's output.
Value activate(LossKind kind, Value logits);

/// What the loss is taken of: the float32 input of a final softmax or sigmoid, or else the output.
struct Scores {
  Scores(LossKind kind, Value output);

  Value values;
  /// That of the classes.
  int axis = 0;
};

/// A batch's targets, checked against an output and converted to what the graph takes: int32 labels
/// whose shape is the output's with 1 for the classes, or float32 in the output's shape.
Tensor prepare_targets(LossKind kind, const Shape& output, int class_axis, const Tensor& targets);

struct Loss {
  /// Of rank 0.
  Value mean;
  /// The share of right answers, of rank 0. Absent for a regression.
  Value accuracy;
  /// That of `mean` with respect to the scores, in a form that is stable however wrong they are.
  Value gradient;
};

/// `weights` is [batch], and adds up to 1.
Loss add_loss(LossKind kind, const Scores& scores, Value targets, Value weights);

}  // namespace falconet::train
