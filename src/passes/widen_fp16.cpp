#include "passes/widen_fp16.hpp"

#include <algorithm>
#include <unordered_set>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

using ops::Scalar;

/// The most nodes on a path that is followed. Each float16 operator may bring two casts.
constexpr int max_path = 32;

bool is_real(Value value) {
  return value && (is_16_bit_float(value.dtype()) || value.dtype() == DType::float32);
}

/// If `value` is a cast from one float type to another, returns its input. Otherwise returns an
/// absent value.
Value before_cast(Value value) {
  const Operation operation = operation_of(value);
  const Value x = operation.operands[0].value;
  return operation.op == Scalar::cast && is_real(value) && is_real(x) ? x : Value();
}

/// Whether the node gives the same numbers as its input, in another shape or float type.
bool only_converts(const Node& node) { return is_plain_view(node) || before_cast(node.outputs[0]); }

/// Whether the node can be computed again on float32 inputs.
bool can_widen(const Node* node) {
  if (node == nullptr || node->outputs[0].type().is_quantised()) return false;
  if (node->as<ops::Map>()) return true;
  return is_real(node->outputs[0]) && is_real(node->inputs[0]) &&
         (is_plain_view(*node) || node->as<ops::Reduce>() || node->as<ops::Softmax>() ||
          node->as<ops::MatMul>());
}

/// Finds the nodes to compute in float32.
class WideNodes {
 public:
  explicit WideNodes(const Uses& uses) : uses_(uses) {
    for (const Node* node : uses.live_nodes()) {
      if (!can_widen(node)) continue;
      if (node->as<ops::Reduce>()) add_normalisation(*node);
      if (node->as<ops::Softmax>() || is_softmax_power(*node)) add_attention(*node);
    }
  }

  bool contains(const Node* node) const { return nodes_.contains(node); }

  bool has_fp16() const {
    return std::ranges::any_of(
        nodes_, [](const Node* it) { return is_16_bit_float(it->outputs[0].dtype()); });
  }

 private:
  using Path = std::vector<const Node*>;

  /// Steps back over views and casts, and notes them.
  static Value unconverted(Value value, Path& path) {
    while (can_widen(value.producer()) && only_converts(*value.producer())) {
      path.push_back(value.producer());
      value = input_of(value);
    }
    return value;
  }

  /// If `value` is `x * x` or `x ^ 2`, returns x. Otherwise returns an absent value.
  static Value before_squaring(Value value) {
    const Operation operation = operation_of(value);
    const auto [a, b] = operation.both_ways()[0];
    const bool squares = (operation.op == Scalar::pow && b.is(2)) ||
                         (operation.op == Scalar::mul && a.value == b.value);
    return squares ? a.value : Value();
  }

  void add(const Path& path) { nodes_.insert(path.begin(), path.end()); }

  /// Adds a reduction of squares, the squares, the subtraction of a mean before them, and all that
  /// is computed from the reduction until it is applied to a tensor of the full size.
  void add_normalisation(const Node& reduction) {
    Path path{&reduction};
    const Value squares = unconverted(reduction.inputs[0], path);
    const Value base = before_squaring(squares);
    if (!base) return;
    path.push_back(squares.producer());
    add(path);

    path.clear();
    const Value deviation = unconverted(base, path);
    const Operation difference = operation_of(deviation);
    if (const Value mean = difference.operands[1].value; difference.op == Scalar::sub && mean) {
      path.push_back(deviation.producer());
      add(path);
      add_sources(mean, reduction.outputs[0].size(), max_path);
    }
    add_consequences(reduction.outputs[0], reduction.outputs[0].size(), max_path);
  }

  /// Adds what computes a statistic of `size` elements, back to its reduction. That takes in the
  /// squared mean of `mean(x * x) - mean(x) * mean(x)`.
  void add_sources(Value value, SymInt size, int steps_left) {
    const Node* node = value.producer();
    if (steps_left == 0 || value.size() != size || !can_widen(node) || node->as<ops::MatMul>() ||
        !nodes_.insert(node).second || node->as<ops::Reduce>()) {
      return;
    }
    for (const Value& input : node->inputs) add_sources(input, size, steps_left - 1);
  }

  /// Adds the elementwise readers of a statistic of `size` elements, and theirs while they are no
  /// larger.
  void add_consequences(Value value, SymInt size, int steps_left) {
    if (steps_left == 0 || value.size() != size) return;
    for (const Node* reader : uses_.readers(value)) {
      if (!can_widen(reader) || !(reader->as<ops::Map>() || is_plain_view(*reader)) ||
          !followed_.insert(reader).second) {
        continue;
      }
      nodes_.insert(reader);
      for (const Value& input : reader->inputs) add_sources(input, size, max_path);
      add_consequences(reader->outputs[0], size, steps_left - 1);
    }
  }

  /// Whether the node is the `exp` of a softmax that is spelled out: its result is summed.
  bool is_softmax_power(const Node& node) const {
    if (operation_of(node.outputs[0]).op != Scalar::exp) return false;
    const auto is_reduction = [](const Node* reader) { return reader->as<ops::Reduce>(); };
    return path_forward(node.outputs[0], is_reduction).has_value();
  }

  /// Adds a softmax that lies between two MatMuls, with those and the way to each.
  void add_attention(const Node& softmax) {
    const auto is_matmul = [](const Node* node) { return node->as<ops::MatMul>(); };
    const auto before = path_back_to_matmul(softmax.inputs[0]);
    const auto after = before ? path_forward(softmax.outputs[0], is_matmul) : std::nullopt;
    if (!after) return;
    nodes_.insert(&softmax);
    add(*before);
    add(*after);
    // A softmax that is spelled out has its maximum and its sum beside those paths.
    for (const Path& path : {*before, *after}) {
      for (const Node* node : path) {
        if (!node->as<ops::Map>()) continue;
        for (const Value& input : node->inputs) add_reduction_of_wide_value(input);
      }
    }
  }

  void add_reduction_of_wide_value(Value value) {
    Path path;
    const Node* reduction = unconverted(value, path).producer();
    if (!can_widen(reduction) || !reduction->as<ops::Reduce>()) return;
    path.push_back(reduction);
    for (Value x = reduction->inputs[0]; can_widen(x.producer()); x = input_of(x)) {
      if (contains(x.producer())) return add(path);
      if (!only_converts(*x.producer())) return;
      path.push_back(x.producer());
    }
  }

  /// The elementwise nodes and views that lead from a MatMul to `value`, and that MatMul.
  static std::optional<Path> path_back_to_matmul(Value value) {
    int budget = 4 * max_path;
    return path_back(value, budget);
  }

  static std::optional<Path> path_back(Value value, int& budget) {
    const Node* node = value.producer();
    if (--budget < 0 || !can_widen(node)) return {};
    if (node->as<ops::MatMul>()) return Path{node};
    if (!node->as<ops::Map>() && !is_plain_view(*node)) return {};
    for (const Value& input : node->inputs) {
      if (!is_real(input) || input.size() != value.size()) continue;
      if (auto path = path_back(input, budget)) {
        path->push_back(node);
        return path;
      }
    }
    return {};
  }

  /// The elementwise nodes and views on any way from `value` to a node for which `is_end` holds,
  /// and those nodes.
  template <class IsEnd>
  std::optional<Path> path_forward(Value value, const IsEnd& is_end) const {
    Path reached;
    Values pending{value};
    Path ends;
    while (!pending.empty() && std::ssize(reached) < max_path) {
      const Value next = pending.back();
      pending.pop_back();
      for (const Node* reader : uses_.readers(next)) {
        if (!can_widen(reader) || std::ranges::count(reached, reader) > 0) continue;
        if (is_end(reader)) {
          ends.push_back(reader);
        } else if (reader->as<ops::Map>() || is_plain_view(*reader)) {
          reached.push_back(reader);
          pending.push_back(reader->outputs[0]);
        }
      }
    }
    if (ends.empty()) return {};
    reached.insert(reached.end(), ends.begin(), ends.end());
    return reached;
  }

  const Uses& uses_;
  std::unordered_set<const Node*> nodes_;
  std::unordered_set<const Node*> followed_;
};

/// The node's result, from inputs that are float32 wherever the node's own are narrower floats.
Value in_float32(const Node& node, const Values& inputs) {
  Graph& graph = inputs[0].graph();
  const Value result = node.outputs[0];
  if (is_plain_view(node)) return ops::view(inputs[0], {DType::float32, result.shape()});
  if (before_cast(result) && inputs[0].shape() == result.shape()) return inputs[0];
  const auto* map = node.as<ops::Map>();
  if (map == nullptr) return graph.add(node.op, inputs).front();
  ops::Map wide = *map;
  for (ops::Instruction& instruction : wide.expression) {
    if (is_16_bit_float(instruction.dtype)) instruction.dtype = DType::float32;
  }
  return graph.apply(std::move(wide), inputs);
}

}  // namespace

std::unique_ptr<Graph> widen_fp16_statistics(const Graph& graph, const Uses& uses) {
  const auto gives_fp16 = [](const Node* node) {
    return is_16_bit_float(node->outputs[0].dtype());
  };
  if (std::ranges::none_of(uses.live_nodes(), gives_fp16)) return nullptr;
  const WideNodes chosen(uses);
  if (!chosen.has_fp16()) return nullptr;

  Rewriter rewriter(graph);
  // The float32 form of each old value, once a chosen node has made it or asked for it.
  Values wide(graph.value_count());
  for (const Node* node : uses.live_nodes()) {
    if (!chosen.contains(node)) {
      rewriter.copy(*node);
      continue;
    }
    rewriter.graph().origins = node->origins;
    Values inputs;
    for (const Value& input : node->inputs) {
      if (input && !wide[input.id()]) wide[input.id()] = ops::widened(rewriter[input]);
      inputs.push_back(input ? wide[input.id()] : input);
    }
    const Value result = node->outputs[0];
    wide[result.id()] = in_float32(*node, inputs);
    rewriter.set(result, ops::cast(wide[result.id()], result.dtype()));
  }
  return rewriter.finish();
}

}  // namespace falconet::passes
