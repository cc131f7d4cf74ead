#pragma once

#include <vector>

#include "base/error.hpp"
#include "ir/graph.hpp"

namespace falconet {

/// Backend::compile throws this when its device can't take nodes that it had accepted, because the
/// driver refuses their kernels or memory runs out. Another backend may then take them.
struct CompileFailure : Error {
  CompileFailure(const Error& cause, std::vector<const Node*> nodes)
      : Error(cause), nodes(std::move(nodes)) {}

  std::vector<const Node*> nodes;
};

/// Identifies a node across the graphs of one shape, so that its failure can be remembered. At
/// another shape it may need less memory, or get another kernel.
inline std::string identity_of(const Node& node) {
  std::string identity(node.op->name());
  for (const std::string_view origin : node.origins) identity += text(" '{}'", origin);
  for (const Values* values : {&node.inputs, &node.outputs}) {
    for (const Value& value : *values) identity += value ? text(" {}", value.type()) : "";
  }
  return identity;
}

}  // namespace falconet
