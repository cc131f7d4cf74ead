// Evaluates a tree ensemble without branching. All rows go down all trees together, one level at a
// time. The state is the current tree node for each tree and row, and a level is four Gathers: the
// node's column, the feature in that column, the node's threshold, and the child.

#include "formats/onnx/ml/forest.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/call_context.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The forest rewritten so that every node makes the same test, `column <= threshold`. The original
/// nodes keep their positions. A leaf is its own child, so a row that reaches one stays there.
///
/// A column is a feature in one of four variants: negated or not, and with NaN replaced by minus
/// infinity or not. Negating turns >= into <=, and exchanging the children gives > and <. NaN fails
/// every test, and minus infinity passes every test. Equality and set membership become small
/// search trees of extra nodes.
class UniformForest {
 public:
  UniformForest(const Forest& forest, int64_t features) : features_(features) {
    const int64_t count = std::ssize(forest.nodes);
    resize(count);
    size_t sets = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Forest::TreeNode& node = forest.nodes[i];
      if (node.mode == NodeMode::leaf) {
        children[2 * i] = children[2 * i + 1] = i;
        continue;
      }
      require(node.feature >= 0 && node.feature < features,
              "a node tests feature {}, but the input has {} features", node.feature, features);
      for (const int64_t child : {node.if_true, node.if_false}) {
        require(child >= 0 && child < count, "a node has a child that doesn't exist");
        require(child != i, "a tree has a cycle");
      }
      require(node.mode != NodeMode::member || sets < forest.sets.size(),
              "there are more membership tests than sets of members");
      add_node(i, node, node.mode == NodeMode::member ? &forest.sets[sets++] : nullptr);
    }
    require(std::ssize(columns) <= INT32_MAX / 2, "the forest has too many nodes");
  }

  /// The samples with the variants that the tests read, side by side.
  Value columns_of(Value samples) const {
    Values parts;
    for (const Variant& variant : variants_) {
      const Value x = variant.negated ? -samples : samples;
      parts.push_back(variant.nan_passes
                          ? ops::select(map(Scalar::is_nan, {x}), scalar_like(x, -HUGE_VAL), x)
                          : x);
    }
    return parts.empty() ? samples : concat(parts, 1);
  }

  /// For each node, the most tests between it and a leaf. The search keeps its own stack, since a
  /// tree may be of any depth.
  std::vector<int32_t> heights() const {
    constexpr int32_t unseen = -1;
    constexpr int32_t on_path = -2;
    std::vector<int32_t> height(columns.size(), unseen);
    std::vector<int64_t> path;
    for (int64_t start = 0; start < std::ssize(height); ++start) {
      if (height[start] == unseen) path.push_back(start);
      while (!path.empty()) {
        const int64_t node = path.back();
        const int64_t a = children[2 * node];
        const int64_t b = children[2 * node + 1];
        const bool is_leaf = a == node;
        height[node] = on_path;
        require(is_leaf || (height[a] != on_path && height[b] != on_path), "a tree has a cycle");
        if (height[a] == unseen || height[b] == unseen) {
          path.push_back(height[a] == unseen ? a : b);
        } else {
          height[node] = is_leaf ? 0 : 1 + std::max(height[a], height[b]);
          path.pop_back();
        }
      }
    }
    return height;
  }

  std::vector<int64_t> columns;
  std::vector<double> thresholds;
  /// For each node, the child for a test that fails, then the child for one that passes.
  std::vector<int64_t> children;

 private:
  struct Variant {
    bool negated;
    bool nan_passes;
    bool operator==(const Variant&) const = default;
  };

  void resize(size_t count) {
    columns.resize(count);
    thresholds.resize(count);
    children.resize(2 * count);
  }

  int64_t new_node() {
    resize(columns.size() + 1);
    return std::ssize(columns) - 1;
  }

  /// The test is feature <= threshold, or feature >= threshold for a negated variant.
  void set(int64_t node, int64_t feature, Variant variant, double threshold, int64_t passed,
           int64_t failed) {
    const int64_t position = std::ranges::find(variants_, variant) - variants_.begin();
    if (position == std::ssize(variants_)) variants_.push_back(variant);
    columns[node] = position * features_ + feature;
    thresholds[node] = variant.negated ? -threshold : threshold;
    children[2 * node] = failed;
    children[2 * node + 1] = passed;
  }

  /// Makes node `at` the root of a binary search for the feature among the sorted `members`.
  void set_search(int64_t at, const Forest::TreeNode& node, std::span<const double> members) {
    const Variant plain{false, node.missing_is_true};
    if (members.empty()) {
      set(at, node.feature, {false, false}, HUGE_VAL, node.if_false,
          node.missing_is_true ? node.if_true : node.if_false);
      return;
    }
    const int64_t lower = new_node();
    if (members.size() == 1) {
      set(at, node.feature, plain, members[0], lower, node.if_false);
      set(lower, node.feature, {true, plain.nan_passes}, members[0], node.if_true, node.if_false);
      return;
    }
    const int64_t upper = new_node();
    const size_t half = members.size() / 2;
    set(at, node.feature, plain, members[half - 1], lower, upper);
    set_search(lower, node, members.first(half));
    set_search(upper, node, members.subspan(half));
  }

  void add_node(int64_t at, Forest::TreeNode node, const std::vector<double>* set_of_members) {
    const NodeMode mode = node.mode;
    // Every comparison with a threshold of NaN is false, so it is treated as a search of an empty
    // set.
    const bool is_search = mode >= NodeMode::equal || std::isnan(node.threshold);
    const bool is_strict = !is_search && (mode == NodeMode::less || mode == NodeMode::greater);
    if (is_strict || mode == NodeMode::not_equal) {
      std::swap(node.if_true, node.if_false);
      node.missing_is_true = is_strict && !node.missing_is_true;
    }
    if (is_search) {
      std::vector<double> members = set_of_members ? *set_of_members : std::vector{node.threshold};
      std::erase_if(members, [](double member) { return std::isnan(member); });
      std::ranges::sort(members);
      set_search(at, node, members);
    } else {
      const bool negated = mode == NodeMode::less || mode == NodeMode::greater_equal;
      set(at, node.feature, {negated, node.missing_is_true}, node.threshold, node.if_true,
          node.if_false);
    }
  }

  int64_t features_;
  std::vector<Variant> variants_;
};

/// The leaves' votes as rectangular tables, with as many columns as the most votes of any leaf. The
/// padding votes for a spare target after the last, which is dropped from the result.
struct VoteTables {
  VoteTables(const Forest& forest, Graph& graph, DType dtype) {
    std::vector<int64_t> row_of(forest.nodes.size());
    std::vector<int64_t> counts{0};  // The first row is for leaves that have no vote.
    for (const Forest::Vote& vote : forest.votes) {
      require(vote.leaf >= 0 && vote.leaf < std::ssize(row_of), "a weight's leaf doesn't exist");
      require(vote.target >= 0 && vote.target < forest.targets,
              "a leaf names class or target {}, but there are {}", vote.target, forest.targets);
      if (row_of[vote.leaf] == 0) {
        row_of[vote.leaf] = std::ssize(counts);
        counts.push_back(0);
      }
      ++counts[row_of[vote.leaf]];
    }
    const SymShape shape{std::ssize(counts), std::max<int64_t>(std::ranges::max(counts), 1)};
    std::vector<double> weight_list = table_of<double>(element_count(shape));
    std::vector<int64_t> target_list(weight_list.size(), forest.targets);
    std::ranges::fill(counts, 0);
    for (const Forest::Vote& vote : forest.votes) {
      const int64_t row = row_of[vote.leaf];
      const int64_t position = row * shape[1] + counts[row]++;
      weight_list[position] = vote.weight;
      target_list[position] = vote.target;
    }
    rows = graph.integers(row_of, {DType::int32, {std::ssize(row_of)}});
    weights = graph.reals(weight_list, {dtype, shape});
    targets = graph.integers(target_list, {DType::int32, shape});
  }

  /// For each tree node, its row in `weights` and `targets`.
  Value rows;
  Value weights;
  Value targets;
};

/// How many trees are evaluated together. A small group keeps its state and its nodes in the cache,
/// and stops at its own depth, but each group adds its levels to the plan.
int64_t group_size(int64_t trees, int64_t elements_per_tree, int64_t depth) {
  constexpr int64_t elements_in_cache = 1 << 16;
  constexpr int64_t most_levels = 1024;
  const int64_t most_groups = std::max<int64_t>(most_levels / (depth + 1), 1);
  return std::max(elements_in_cache / std::max<int64_t>(elements_per_tree, 1),
                  ceil_div(trees, most_groups));
}

/// The flat position at which each row of a matrix starts.
Value row_starts(Graph& graph, int64_t rows, int64_t width) {
  const DType dtype =
      element_count(SymShape{rows, width}) <= INT32_MAX ? DType::int32 : DType::int64;
  return iota(graph, rows, dtype) * static_cast<double>(width);
}

}  // namespace

ForestScores evaluate(const Forest& forest, Value samples, Combine combine) {
  constexpr int64_t nodes_per_level = 8;
  require(forest.targets > 0 && forest.targets < INT32_MAX, "it can't have {} targets",
          forest.targets);
  require(!forest.roots.empty(), "it has no trees");
  Graph& graph = samples.graph();
  const DType dtype = samples.dtype();
  const SymInt rows = samples.dim(0);
  const UniformForest uniform(forest, samples.dim(1));
  const std::vector<int32_t> heights = uniform.heights();
  const auto depth_of = [&](const std::vector<int64_t>& roots) {
    int64_t depth = 0;
    for (const int64_t root : roots) {
      require(root >= 0 && root < std::ssize(forest.nodes), "a tree's root doesn't exist");
      depth = std::max<int64_t>(depth, heights[root]);
    }
    return depth;
  };
  const int64_t depth = depth_of(forest.roots);
  if (depth * nodes_per_level > limits().operators) {
    fail(Error::Kind::limit, "a tree is {} levels deep; raise the limit 'operators'", depth);
  }

  const int64_t count = std::ssize(uniform.columns);
  const Value columns = graph.integers(uniform.columns, {DType::int32, {count}});
  const Value thresholds = graph.reals(uniform.thresholds, {dtype, {count}});
  const Value children = graph.integers(uniform.children, {DType::int32, {2 * count}});
  const VoteTables votes(forest, graph, dtype);
  const Value table = uniform.columns_of(samples);
  const Value features = reshape(table, {table.size()});
  const Value feature_starts = row_starts(graph, rows, table.dim(1));
  const int64_t width = forest.targets + 1;
  const Value score_starts = unsqueeze(row_starts(graph, rows, width), {1});

  double identity = 0;
  if (combine != Combine::add) identity = combine == Combine::min ? HUGE_VAL : -HUGE_VAL;
  Value scores = filled(graph, {dtype, {rows * width}}, identity);
  Value voted = filled(graph, {DType::boolean, scores.shape()}, 0);
  const int64_t trees = std::ssize(forest.roots);
  const SymInt group = group_size(trees, checked_mul(rows, votes.weights.dim(1)), depth);
  for (int64_t first = 0; first < trees; first += group) {
    const std::vector<int64_t> roots(
        forest.roots.begin() + first,
        forest.roots.begin() + std::min<int64_t>(first + group, trees));
    Value nodes = graph.integers(roots, {DType::int32, {std::ssize(roots), 1}});
    for (int64_t level = depth_of(roots); level > 0; --level) {
      throw_if_stopped();
      const Value column = cast(gather(columns, nodes, 0), feature_starts.dtype());
      const Value x = gather(features, column + feature_starts, 0);
      const Value passes = map(Scalar::less_equal, {x, gather(thresholds, nodes, 0)});
      nodes = gather(children, nodes + nodes + cast(passes, DType::int32), 0);
    }
    // Scatter adds in order, as ONNX Runtime does, so tied votes round to the same winner.
    const Value leaves = broadcast(gather(votes.rows, nodes, 0), {std::ssize(roots), rows});
    const Value targets = cast(gather(votes.targets, leaves, 0), score_starts.dtype());
    const Value positions = unsqueeze(targets + score_starts, {3});
    scores = scatter_nd(scores, positions, gather(votes.weights, leaves, 0), combine);
    voted = scatter_nd(voted, positions, filled(graph, {DType::boolean, targets.shape()}, 1),
                       Combine::replace);
  }
  const auto without_spare = [&](Value x) {
    return slice(reshape(x, {rows, width}), 1, {0, forest.targets});
  };
  if (combine != Combine::add) scores = ops::select(voted, scores, scalar_like(scores, 0));
  return {without_spare(scores), without_spare(voted)};
}

}  // namespace falconet::onnx
