#pragma once

// Finds the layers of falconet/plugin.h in a graph that hasn't been fused. Each function looks back
// from one value, and describes the layer that computes it.

#include "falconet/plugin.h"
#include "passes/match.hpp"

namespace falconet::passes {

struct LayerPattern {
  falconet_layer_kind kind = 0;
  /// A literal stands for a constant of rank 0, with the type of the numbers that it meets.
  std::vector<Operand> inputs;
  falconet_layer_attributes attributes{};
};

using FoundLayer = std::optional<LayerPattern>;

/// A layer that is one node other than a Map, such as a Conv or a Transpose.
FoundLayer structured_layer_of(Value value);

/// A layer that is one Map.
FoundLayer elementwise_layer_of(Value value);

/// A float32 activation that is several Maps, such as hard swish.
FoundLayer activation_layer_of(Value value);

/// Either of the last two, between the dequantisation of its inputs and a quantisation.
FoundLayer quantised_layer_of(Value value);

/// The same from the float result, which is yet to be quantised.
FoundLayer layer_of_dequantised(Value value);

/// If `value` only quantises a float32 tensor, with one scale, returns that tensor. Otherwise
/// returns an absent value.
Value before_quantising(Value value);
/// The same for a dequantisation.
Value before_dequantising(Value value);

}  // namespace falconet::passes
