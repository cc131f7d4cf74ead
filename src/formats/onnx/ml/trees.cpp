// TreeEnsemble, TreeEnsembleClassifier and TreeEnsembleRegressor in the ai.onnx.ml domain. Their
// attributes are read into a Forest, which forest.cpp evaluates.

#include <algorithm>
#include <cmath>
#include <set>

#include "formats/onnx/ml/forest.hpp"
#include "formats/onnx/ml/scores.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// In the order of TreeEnsemble's codes.
enum class Aggregate : std::uint8_t { average, sum, min, max };

template <class T>
std::vector<T> of_length(std::vector<T> list, size_t length, std::string_view name) {
  require(list.size() == length, "the attribute '{}' has {} entries, but needs {}", name,
          list.size(), length);
  return list;
}

std::vector<int64_t> integer_list(const LayerContext& layer, std::string_view name, size_t length) {
  return of_length(layer.integers(name), length, name);
}

/// A list of floats, which the file may instead give in double precision as NAME_as_tensor.
std::vector<double> real_list(const LayerContext& layer, std::string_view name) {
  const std::vector<float> floats = layer.reals(name);
  const std::string tensor = text("{}_as_tensor", name);
  if (!layer.has(tensor)) return {floats.begin(), floats.end()};
  require(floats.empty(), "it can't have both '{}' and '{}'", name, tensor);
  return tensor_of(layer, tensor).reals();
}

/// Creates the tree nodes, and fills in what all three operators give in the same way: the feature
/// that each tests, and the branch that NaN takes.
std::vector<Forest::TreeNode> nodes_with_features(const LayerContext& layer, size_t count) {
  // Hit rates are hints for ordering the nodes in memory.
  layer.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  constexpr std::string_view missing_name = "nodes_missing_value_tracks_true";
  const auto features = integer_list(layer, "nodes_featureids", count);
  const auto missing =
      of_length(layer.integers(missing_name, std::vector<int64_t>(count)), count, missing_name);
  std::vector<Forest::TreeNode> nodes(count);
  for (size_t i = 0; i < count; ++i) {
    nodes[i].feature = features[i];
    nodes[i].missing_is_true = missing[i] != 0;
  }
  return nodes;
}

NodeMode mode_named(std::string_view name) {
  constexpr std::pair<std::string_view, NodeMode> modes[] = {
      {"LEAF", NodeMode::leaf},           {"BRANCH_LEQ", NodeMode::less_equal},
      {"BRANCH_LT", NodeMode::less},      {"BRANCH_GTE", NodeMode::greater_equal},
      {"BRANCH_GT", NodeMode::greater},   {"BRANCH_EQ", NodeMode::equal},
      {"BRANCH_NEQ", NodeMode::not_equal}};
  for (const auto& [word, mode] : modes) {
    if (word == name) return mode;
  }
  fail(Error::Kind::invalid_model, "a node has the unknown mode '{}'", name);
}

/// Finds the position of a node from its tree's ID and its own, which may be any numbers.
class NodeIndex {
 public:
  NodeIndex(const std::vector<int64_t>& trees, const std::vector<int64_t>& ids) {
    entries_.reserve(trees.size());
    for (int64_t i = 0; i < std::ssize(trees); ++i) entries_.push_back({{trees[i], ids[i]}, i});
    if (!std::ranges::is_sorted(entries_)) std::ranges::sort(entries_);
    const auto twice = std::ranges::adjacent_find(entries_, {}, &Entry::first);
    if (twice != entries_.end()) {
      fail(Error::Kind::invalid_model, "tree {} has two nodes with the ID {}", twice->first.first,
           twice->first.second);
    }
  }

  int64_t position(int64_t tree, int64_t id) {
    const Key key{tree, id};
    // Exporters number a tree's nodes from 0, which spares the search.
    const bool is_in_place = id >= 0 && id < std::ssize(entries_) - tree_start_ &&
                             entries_[tree_start_ + id].first == key;
    if (is_in_place) return entries_[tree_start_ + id].second;
    const auto found = std::ranges::lower_bound(entries_, key, {}, &Entry::first);
    require(found != entries_.end() && found->first == key,
            "node {} of tree {} is referred to, but doesn't exist", id, tree);
    const int64_t index = found - entries_.begin();
    if (id >= 0 && id <= index) tree_start_ = index - id;
    return found->second;
  }

 private:
  using Key = std::pair<int64_t, int64_t>;
  using Entry = std::pair<Key, int64_t>;
  std::vector<Entry> entries_;
  /// Where node 0 of the tree that was last searched would lie.
  int64_t tree_start_ = 0;
};

/// Reads the attributes of TreeEnsembleClassifier or TreeEnsembleRegressor, which refer to nodes by
/// ID. The names of those for the votes start with `prefix`. The first node of a tree is its root.
Forest forest_by_ids(const LayerContext& layer, std::string_view prefix, int64_t targets) {
  const std::vector<int64_t> trees = layer.integers("nodes_treeids");
  const size_t count = trees.size();
  NodeIndex index(trees, integer_list(layer, "nodes_nodeids", count));
  const auto modes = of_length(layer.strings("nodes_modes"), count, "nodes_modes");
  const auto thresholds = of_length(real_list(layer, "nodes_values"), count, "nodes_values");
  const auto if_true = integer_list(layer, "nodes_truenodeids", count);
  const auto if_false = integer_list(layer, "nodes_falsenodeids", count);
  Forest forest{.nodes = nodes_with_features(layer, count), .targets = targets};
  std::set<int64_t> seen;
  for (size_t i = 0; i < count; ++i) {
    const bool continues = i > 0 && trees[i] == trees[i - 1];
    if (!continues && seen.insert(trees[i]).second) forest.roots.push_back(static_cast<int64_t>(i));
    Forest::TreeNode& node = forest.nodes[i];
    node.mode = mode_named(modes[i]);
    if (node.mode == NodeMode::leaf) continue;
    node.threshold = thresholds[i];
    node.if_true = index.position(trees[i], if_true[i]);
    node.if_false = index.position(trees[i], if_false[i]);
  }

  const std::vector<double> weights = real_list(layer, text("{}_weights", prefix));
  const auto vote_trees = integer_list(layer, text("{}_treeids", prefix), weights.size());
  const auto vote_nodes = integer_list(layer, text("{}_nodeids", prefix), weights.size());
  const auto vote_targets = integer_list(layer, text("{}_ids", prefix), weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    forest.votes.push_back(
        {index.position(vote_trees[i], vote_nodes[i]), vote_targets[i], weights[i]});
  }
  return forest;
}

/// Reads the attributes of TreeEnsemble, which lists branches and leaves separately, and refers to
/// them by position. In the Forest, the leaves follow the branches.
Forest forest_by_positions(const LayerContext& layer) {
  const std::vector<int64_t> modes = tensor_of(layer, "nodes_modes").integers();
  const size_t count = modes.size();
  const auto thresholds =
      of_length(tensor_of(layer, "nodes_splits").reals(), count, "nodes_splits");
  const std::vector<double> weights = tensor_of(layer, "leaf_weights").reals();
  const auto targets = integer_list(layer, "leaf_targetids", weights.size());
  const auto children_on = [&](std::string_view side) {
    std::vector<int64_t> children = integer_list(layer, text("nodes_{}nodeids", side), count);
    const auto are_leaves = integer_list(layer, text("nodes_{}leafs", side), count);
    for (size_t i = 0; i < count; ++i) {
      const bool is_leaf = are_leaves[i] != 0;
      require(children[i] >= 0 && std::cmp_less(children[i], is_leaf ? weights.size() : count),
              "the {} child of node {} doesn't exist", side, i);
      if (is_leaf) children[i] += std::ssize(modes);
    }
    return children;
  };
  const std::vector<int64_t> if_true = children_on("true");
  const std::vector<int64_t> if_false = children_on("false");

  Forest forest{.nodes = nodes_with_features(layer, count),
                .roots = layer.integers("tree_roots"),
                .targets = layer.integer("n_targets")};
  for (size_t i = 0; i < count; ++i) {
    require(modes[i] >= 0 && modes[i] <= static_cast<int>(NodeMode::member),
            "a node has the unknown mode {}", modes[i]);
    Forest::TreeNode& node = forest.nodes[i];
    node.mode = static_cast<NodeMode>(modes[i]);
    node.threshold = thresholds[i];
    node.if_true = if_true[i];
    node.if_false = if_false[i];
  }
  for (const int64_t root : forest.roots) {
    require(std::cmp_less(root, count), "the root {} doesn't exist", root);
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    forest.votes.push_back({std::ssize(forest.nodes), targets[i], weights[i]});
    forest.nodes.emplace_back();
  }
  if (!layer.has("membership_values")) return forest;
  // NaN ends each set.
  forest.sets.emplace_back();
  for (const double member : tensor_of(layer, "membership_values").reals()) {
    if (std::isnan(member)) {
      forest.sets.emplace_back();
    } else {
      forest.sets.back().push_back(member);
    }
  }
  return forest;
}

/// The input as a matrix. It is float64 if the input or the attribute named `thresholds` is, since
/// rounding either could change a comparison, and otherwise float32.
Value samples_of(const LayerContext& layer, std::string_view thresholds) {
  const bool is_double =
      layer.input(0).dtype() == DType::float64 ||
      (layer.has(thresholds) && layer.tensor(thresholds).type.dtype == DType::float64);
  return cast(as_samples(layer.input(0)), is_double ? DType::float64 : DType::float32);
}

Value aggregated(const Forest& forest, Value samples, Aggregate aggregate) {
  if (aggregate == Aggregate::min) return evaluate(forest, samples, Combine::min).scores;
  if (aggregate == Aggregate::max) return evaluate(forest, samples, Combine::max).scores;
  const Value sums = evaluate(forest, samples, Combine::add).scores;
  return aggregate == Aggregate::sum ? sums : sums / static_cast<double>(forest.roots.size());
}

/// Adds a base value to each column. There may be none at all.
Value with_base(Value scores, const std::vector<double>& base) {
  if (base.empty()) return scores;
  require(std::ssize(base) == scores.dim(1), "it has {} base values for {} classes or targets",
          base.size(), scores.dim(1));
  return scores + scores.graph().reals(base, {scores.dtype(), {scores.dim(1)}});
}

/// The labels and scores of a binary classifier whose leaves all vote for one class. Exporters
/// write the second class's score in that way, although they label its votes as those of class 0.
Values binary_results(const Forest& forest, Value scores, Value labels, PostTransform transform) {
  const bool is_probability =
      std::ranges::all_of(forest.votes, [](const auto& vote) { return vote.weight >= 0; });
  const int64_t column = forest.votes.front().target;
  const Value score = slice(scores, 1, {column, 1});
  const Value both = column == 0 ? binary_scores(score, transform, is_probability)
                                 : post_transformed(scores, transform);
  return {binary_label(labels, score, is_probability ? 0.5 : 0), cast(both, DType::float32)};
}

Values translate_tree_ensemble_classifier(const LayerContext& layer) {
  const Value labels = class_labels(layer, "classlabels_int64s");
  const PostTransform transform = post_transform_of(layer);
  std::vector<double> base = real_list(layer, "base_values");
  if (labels.size() == 2 && base.size() == 1) base.push_back(0);
  const Forest forest = forest_by_ids(layer, "class", labels.size());
  require(!forest.votes.empty(), "its leaves have no weights");
  const auto [sums, voted] =
      evaluate(forest, samples_of(layer, "nodes_values_as_tensor"), Combine::add);
  const Value scores = with_base(sums, base);
  const auto is_like_first = [&](const auto& vote) {
    return vote.target == forest.votes[0].target;
  };
  if (labels.size() == 2 && std::ranges::all_of(forest.votes, is_like_first)) {
    return binary_results(forest, scores, labels, transform);
  }
  // A class with neither a vote nor a base value can't win, though its 0 may be the largest score.
  const bool could_mislead =
      base.empty() &&
      std::ranges::any_of(forest.votes, [](const auto& vote) { return vote.weight < 0; });
  const Value ranked =
      could_mislead ? ops::select(voted, scores, scalar_like(scores, -HUGE_VAL)) : scores;
  return {best_label(labels, ranked), post_transformed(cast(scores, DType::float32), transform)};
}

Value translate_tree_ensemble_regressor(const LayerContext& layer) {
  const auto aggregate =
      layer.choice<Aggregate>("aggregate_function", {{"SUM", Aggregate::sum},
                                                     {"AVERAGE", Aggregate::average},
                                                     {"MIN", Aggregate::min},
                                                     {"MAX", Aggregate::max}});
  const Forest forest = forest_by_ids(layer, "target", layer.integer("n_targets"));
  const Value scores = aggregated(forest, samples_of(layer, "nodes_values_as_tensor"), aggregate);
  return post_transformed(cast(with_base(scores, real_list(layer, "base_values")), DType::float32),
                          post_transform_of(layer));
}

Value translate_tree_ensemble(const LayerContext& layer) {
  const int64_t aggregate = layer.integer("aggregate_function", 1);
  const int64_t transform = layer.integer("post_transform", 0);
  require(aggregate >= 0 && aggregate <= 3 && transform >= 0 && transform <= 4,
          "aggregate_function must be from 0 to 3, and post_transform from 0 to 4");
  require(is_float(layer.input(0).dtype()), "its input must be floats");
  const Value scores = aggregated(forest_by_positions(layer), samples_of(layer, "nodes_splits"),
                                  static_cast<Aggregate>(aggregate));
  return cast(post_transformed(scores, static_cast<PostTransform>(transform)),
              layer.input(0).dtype());
}

}  // namespace

OperatorTable ml_tree_operators() {
  return {
      {"TreeEnsemble", translate_tree_ensemble},
      {"TreeEnsembleClassifier", translate_tree_ensemble_classifier},
      {"TreeEnsembleRegressor", translate_tree_ensemble_regressor},
  };
}

}  // namespace falconet::onnx
