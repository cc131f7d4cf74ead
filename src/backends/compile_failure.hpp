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

}  // namespace falconet
