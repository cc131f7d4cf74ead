#pragma once

// Most rewrites are rules. A rule looks back from one node of the old graph, and may offer another
// way to compute that node's result. Nodes that nothing needs afterwards are left out of the new
// graph.
//
// Each rule's definition states its pattern and when it is valid. optimise.cpp lists the rules of
// each pass, and optimise.hpp says what all of them must preserve.

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "ir/uses.hpp"

namespace falconet::passes {

struct Replacement {
  /// The values of the old graph that the replacement reads. They come before the node, and may be
  /// absent.
  Values operands;
  /// Adds the replacement to the new graph, given the new graph's values for `operands`, and
  /// returns a value of the node's type. If it is null, the first operand is the result.
  std::function<Value(const Values&)> build = nullptr;
};

using Match = std::optional<Replacement>;

/// A rule is tried only on nodes that have one output. Nodes inside a matched pattern are still
/// computed if something else reads them. So a rule consults `uses` only to decide whether a match
/// is profitable, never whether it is correct.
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

// share_heads.cpp
Match share_repeated_heads(const Node& node, const Uses& uses);

// transformer/recognise_rotation.cpp
Match recognise_rotation(const Node& node, const Uses& uses);
Match rotate_within_slice(const Node& node, const Uses& uses);

// transformer/float16_caches.cpp
Match update_float16_cache(const Node& node, const Uses& uses);
Match cancel_widened_cache(const Node& node, const Uses& uses);
Match attend_to_float16(const Node& node, const Uses& uses);

// fold_quantisation.cpp
Match fold_quantisation(const Node& node, const Uses& uses);
Match sum_in_integers(const Node& node, const Uses& uses);
Match release_weights(const Node& node, const Uses& uses);
/// Names the contractions between quantised tensors that those rules will leave in float, and says
/// why. There is one notice for each reason.
std::vector<std::string> float_contraction_notices(const Uses& uses);

// fold_contraction.cpp
Match fold_padding(const Node& node, const Uses& uses);
Match fold_scale_and_shift(const Node& node, const Uses& uses);

// vision/convolve_before_upsampling.cpp
Match convolve_before_upsampling(const Node& node, const Uses& uses);

// fuse_maps.cpp
Match fuse_maps(const Node& node, const Uses& uses);
Match fuse_maps_across_8_bits(const Node& node, const Uses& uses);

// postpone_copies.cpp
Match map_before_copy(const Node& node, const Uses& uses);
Match narrow_before_copy(const Node& node, const Uses& uses);

// merge_copies.cpp
Match merge_copies(const Node& node, const Uses& uses);

}  // namespace falconet::passes
