#pragma once

// The op in which layers are offered to plug-ins. Only a session that has a plug-in makes any.

#include "falconet/plugin.h"
#include "ir/graph.hpp"

namespace falconet::ops {

/// One layer of falconet/plugin.h, such as a convolution or a quantised addition. It is a composite
/// that wraps the nodes in which it was recognised. That keeps them from being fused if a plug-in
/// claims the layer, and gives them back unchanged if none does.
struct PluginLayer final : Op {
  falconet_layer_kind kind = 0;
  falconet_layer_attributes description{};
  bool allows_fp16 = false;
  /// The wrapped nodes. It has an input for each of the layer's, and one output.
  std::shared_ptr<const Graph> body;

  /// It is in lower case, so no built-in backend takes it for one of its ops.
  std::string_view name() const override { return kind_name(kind); }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;

  /// The last of the wrapped nodes, which for most kinds is the only one.
  const Node& root() const { return body->nodes().back(); }
  bool is_contraction() const { return kind <= FALCONET_LAYER_MATMUL; }

  static const char* kind_name(falconet_layer_kind kind);
};

/// Adds the nodes of `body` to `graph`, with `arguments` for its inputs, and returns its outputs.
Values inline_graph(Graph& graph, const Graph& body, const Values& arguments);

}  // namespace falconet::ops
