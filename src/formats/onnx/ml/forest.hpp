#pragma once

// Ensembles of decision trees, in one form for all three tree operators, and their evaluation as a
// graph of primitives.

#include "ir/graph.hpp"
#include "ops/movement/indexing.hpp"

namespace falconet::onnx {

/// The test at a tree's node. The order is that of TreeEnsemble's codes, which have no `leaf`.
enum class NodeMode : std::uint8_t {
  less_equal,
  less,
  greater_equal,
  greater,
  equal,
  not_equal,
  member,
  leaf,
};

/// A tree node is identified by its position in `nodes`. Several may share a child.
struct Forest {
  struct TreeNode {
    NodeMode mode = NodeMode::leaf;
    /// Whether a feature that is NaN takes the true branch.
    bool missing_is_true = false;
    int64_t feature = 0;
    double threshold = 0;
    int64_t if_true = 0;
    int64_t if_false = 0;
  };
  /// What a leaf contributes to one target. A leaf may have any number of them.
  struct Vote {
    int64_t leaf = 0;
    int64_t target = 0;
    double weight = 0;
  };

  std::vector<TreeNode> nodes;
  std::vector<int64_t> roots;
  /// The set of each `member` node, in the order of those nodes.
  std::vector<std::vector<double>> sets;
  std::vector<Vote> votes;
  int64_t targets = 0;
};

/// Each is [rows, targets].
struct ForestScores {
  /// The combined weights, or 0 for a target that got no vote.
  Value scores;
  /// Whether a target got any vote. If nothing reads it, it is dropped as dead code.
  Value voted;
};

/// Sends float32 or float64 samples [rows, features] down every tree, and combines the votes in the
/// order of the trees. Throws for a cycle, and for any index that is out of range.
ForestScores evaluate(const Forest& forest, Value samples, ops::Combine combine);

}  // namespace falconet::onnx
