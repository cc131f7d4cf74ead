#pragma once

#include <unordered_set>

#include "backends/weight_cache.hpp"
#include "ir/uses.hpp"

namespace falconet {

/// The nodes that would go wrong if denormal numbers were flushed to zero, as `x / (x + 1e-38)`
/// does at 0: those that have a denormal constant, and those that their results reach before any
/// Conv or MatMul does.
///
/// Trained weights and embedding tables don't count, unless they hold nothing but denormals and
/// zeros. Their dead channels decay to denormals, which are slow and mean nothing.
struct DenormalUsers {
  DenormalUsers(const Uses& uses, WeightCache& weights);

  std::unordered_set<const Node*> nodes;
  /// The constants that were read. Holding them until the plan does saves computing them twice.
  std::vector<std::shared_ptr<const Bytes>> constants;
};

}  // namespace falconet
