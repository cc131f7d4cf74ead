#pragma once

// Most rewrites are rules. A rule looks back from one node of the old graph, and may offer another
// way to compute that node's result. Whatever nothing needs after that is never built.

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "ir/uses.hpp"

namespace falconet::passes {

struct Replacement {
  /// The values of the old graph that it needs. They come before the node, and may be absent.
  Values operands;
  /// Gives a value of the node's type from what stands for the operands in the new graph. Without
  /// it, the first operand is the result.
  std::function<Value(const Values&)> build = nullptr;
};

using Match = std::optional<Replacement>;

/// Rules see only nodes that have one output. The nodes that a match passes over are still computed
/// if something else reads them, so `uses` decides whether a match pays, never whether it is right.
using RewriteRule = Match (*)(const Node& node, const Uses& uses);

/// Tries the rules in order on each node, from the last node to the first, so that the longest
/// match wins. Null if none matches.
std::unique_ptr<Graph> apply_rules(const Graph& graph, const Uses& uses,
                                   std::span<const RewriteRule> rules);

// simplify.cpp
Match drop_identity(const Node& node, const Uses& uses);
Match reduce_before_reshape(const Node& node, const Uses& uses);
Match expand_small_power(const Node& node, const Uses& uses);

// recognise_normalisation.cpp
Match recognise_normalise(const Node& node, const Uses& uses);
Match recognise_keras_normalise(const Node& node, const Uses& uses);
Match recognise_softmax(const Node& node, const Uses& uses);

// recognise_activation.cpp
Match recognise_activation(const Node& node, const Uses& uses);

// recognise_attention.cpp
Match recognise_attention(const Node& node, const Uses& uses);

// fold_quantisation.cpp
Match fold_quantisation(const Node& node, const Uses& uses);
Match release_weights(const Node& node, const Uses& uses);

// fold_contraction.cpp
Match fold_padding(const Node& node, const Uses& uses);
Match fold_scale_and_shift(const Node& node, const Uses& uses);

// fuse_maps.cpp
Match fuse_maps(const Node& node, const Uses& uses);
Match fuse_maps_across_8_bits(const Node& node, const Uses& uses);

// postpone_copies.cpp
Match map_before_copy(const Node& node, const Uses& uses);
Match narrow_before_copy(const Node& node, const Uses& uses);

// merge_copies.cpp
Match merge_copies(const Node& node, const Uses& uses);

}  // namespace falconet::passes
