#pragma once

// Offering a graph's layers to plug-ins, before its nodes are decomposed and fused. The rules wrap
// every layer in a PluginLayer. Those that no plug-in claims are unwrapped again by decomposition,
// as any composite that its backend refuses is.

#include "passes/optimise.hpp"
#include "passes/rules.hpp"

namespace falconet::passes {

/// These bring a float operation next to the conversions around it, which makes a quantised layer.
Match move_before_dequantising(const Node& node, const Uses& uses);
Match quantise_before_clamping(const Node& node, const Uses& uses);

/// These wrap a layer, and are listed from the longest pattern to the shortest.
Match wrap_quantised_layer(const Node& node, const Uses& uses);
Match wrap_activation_layer(const Node& node, const Uses& uses);
Match wrap_single_node_layer(const Node& node, const Uses& uses);

/// Marks the layers that may be computed in float16, and replaces each composite that is unclaimed
/// as a whole by its pieces, if plug-ins claim all of them. A plug-in that has sigmoid and
/// multiplication thus gets SiLU, but one that has only multiplication doesn't split it in two.
std::unique_ptr<Graph> offer_layers(const Graph& graph, const Uses& uses,
                                    const OptimiseOptions& options);

/// A graph of the composite's pieces. Its inputs are those of the node's that aren't constant.
std::unique_ptr<Graph> decomposition_of(const Node& composite);

}  // namespace falconet::passes
