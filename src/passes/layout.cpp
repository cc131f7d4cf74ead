#include "passes/layout.hpp"

#include <algorithm>
#include <map>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"
#include "passes/match.hpp"
#include "passes/permutation.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

std::vector<int> stored_axes(const std::vector<int>& axes, const Order& order) {
  std::vector<int> result = permuted(order, axes);
  std::ranges::sort(result);
  return result;
}

/// Whether the elements along these increasing axes lie side by side.
bool are_innermost(const std::vector<int>& axes, const SymShape& shape) {
  SymInt count = 1;
  int first = static_cast<int>(shape.size());
  for (const int axis : axes) {
    count *= shape[axis];
    if (shape[axis] > 1) first = std::min(first, axis);
  }
  return count == element_count(shape, first, static_cast<int>(shape.size()));
}

/// Represents each old value as a *stored* value of the new graph and a *pending* Transpose that
/// has yet to be applied to it. Each `push` tries to compute one kind of node on the stored values,
/// leaving the Transpose pending on its result. It returns false, and adds nothing, if it can't.
class LayoutChooser {
 public:
  explicit LayoutChooser(const Graph& graph)
      : old_(graph), rewriter_(graph), pending_(graph.value_count()) {}

  void visit(const Node& node) {
    rewriter_.graph().origins = node.origins;
    if (const auto* transpose = node.as<ops::Transpose>()) {
      const Value x = node.inputs.front();
      set(node, rewriter_[x], permuted(order_of(x, x.rank()), transpose->order));
    } else if (std::ranges::none_of(node.inputs, [&](Value input) { return is_pending(input); })) {
      rewriter_.copy(node);
    } else if (node.outputs.front().type().is_per_axis() ||
               !push_any<ops::Map, ops::Reshape, ops::MatMul, ops::Concat, ops::Slice, ops::Pad,
                         ops::Reduce, ops::Scan, ops::Softmax, ops::Normalise, ops::Resize,
                         ops::Gather, ops::Attention>(node)) {
      rewriter_.set(node.outputs, rewriter_.graph().add(node.op, settled(node.inputs)));
    }
  }

  std::unique_ptr<Graph> finish() {
    rewriter_.set(old_.outputs, settled(old_.outputs));
    std::unique_ptr<Graph> graph = rewriter_.finish();
    for (size_t id = 0; id < pending_.size(); ++id) {
      if (!pending_[id].empty()) graph->counterparts[id] = {};
    }
    for (size_t i = 0; i < old_.outputs.size(); ++i) {
      graph->counterparts[old_.outputs[i].id()] = graph->outputs[i];
    }
    return graph;
  }

 private:
  bool is_pending(Value old) const { return old && !pending_[old.id()].empty(); }

  /// The pending order, with leading axes added as broadcasting adds them.
  Order order_of(Value old, size_t rank) const {
    Order order = identity_order(rank);
    const Order& own = pending_[old.id()];
    const int added = static_cast<int>(rank - own.size());
    for (size_t axis = 0; axis < own.size(); ++axis) order[added + axis] = added + own[axis];
    return order;
  }

  void set(const Node& node, Value stored, Order order) {
    rewriter_.set(node.outputs.front(), stored);
    if (!is_identity(order)) pending_[node.outputs.front().id()] = std::move(order);
  }

  static Value reshaped(Value stored, const SymShape& shape) {
    if (stored.type().is_per_axis()) return ops::reshape(stored, shape);
    return ops::view(stored, {stored.type().element(), shape});
  }

  /// The order may add leading axes. No Transpose is done twice.
  Value transposed(Value stored, const Order& order) {
    const SymShape shape = with_rank(stored.shape(), order.size());
    if (!moves_data(shape, order)) return reshaped(stored, permuted(shape, order));
    Value& result = transposed_[{stored.id(), order}];
    if (!result) result = ops::transpose(reshaped(stored, shape), {order.begin(), order.end()});
    return result;
  }

  /// The Transpose that takes `old` from how it is stored to how it is with `order` pending.
  Order change_to(Value old, const Order& order) const {
    return permuted(order_of(old, order.size()), inverse(order));
  }

  Value stored_with(Value old, const Order& order) {
    return transposed(rewriter_[old], change_to(old, order));
  }

  Value settled(Value old) {
    return is_pending(old) ? transposed(rewriter_[old], pending_[old.id()]) : rewriter_[old];
  }

  Values settled(const Values& old) {
    Values values;
    for (const Value& value : old) values.push_back(settled(value));
    return values;
  }

  /// How many elements a run would move to store `old` with `order` pending.
  int64_t cost_of(Value old, const Order& order) {
    if (old.is_constant()) return 0;
    const Value stored = rewriter_[old];
    const Order change = change_to(old, order);
    const bool is_free = !moves_data(with_rank(stored.shape(), order.size()), change) ||
                         transposed_.contains({stored.id(), change});
    return is_free ? 0 : old.size().hint();
  }

  /// Of the inputs' pending orders, the one that moves the fewest elements if the node adopts it. A
  /// tie goes to the largest and then the earliest input, which in a residual network is the trunk.
  Order cheapest_order(const Node& node) {
    constexpr size_t max_candidates = 4;
    Values inputs = node.inputs;
    std::erase_if(inputs, [](Value input) { return input.is_constant(); });
    std::ranges::sort(inputs, {},
                      [](Value input) { return std::pair(-input.size().hint(), input.id()); });
    Order best;
    int64_t best_cost = INT64_MAX;
    for (size_t i = 0; i < std::min(inputs.size(), max_candidates) && best_cost > 0; ++i) {
      Order order = order_of(inputs[i], node.outputs.front().rank());
      int64_t cost = 0;
      for (const Value& input : inputs) cost += cost_of(input, order);
      if (cost < best_cost) {
        best = std::move(order);
        best_cost = cost;
      }
    }
    return best;
  }

  template <class... Ops>
  bool push_any(const Node& node) {
    return ((node.as<Ops>() && push(node, *node.as<Ops>())) || ...);
  }

  /// For an op that treats all its inputs alike.
  template <class T>
  bool apply_with(const Node& node, T op, Order order) {
    Values inputs;
    for (const Value& input : node.inputs) inputs.push_back(stored_with(input, order));
    set(node, rewriter_.graph().apply(std::move(op), std::move(inputs)), std::move(order));
    return true;
  }

  /// For an op whose result keeps the axes of its first input.
  template <class T>
  bool apply_to_stored(const Node& node, T op) {
    Values inputs{rewriter_[node.inputs.front()]};
    for (size_t i = 1; i < node.inputs.size(); ++i) inputs.push_back(settled(node.inputs[i]));
    set(node, rewriter_.graph().apply(std::move(op), std::move(inputs)), first_order(node));
    return true;
  }

  Order first_order(const Node& node) const {
    return order_of(node.inputs.front(), node.inputs.front().rank());
  }

  bool push(const Node& node, ops::Map op) {
    Order order = cheapest_order(node);
    op.shape = permuted(op.shape, inverse(order));
    return apply_with(node, std::move(op), std::move(order));
  }

  bool push(const Node& node, ops::Concat op) {
    // A KV cache comes in, grows and goes out. It keeps its layout even while it is still shorter
    // than the new part, since the same plan will serve it when it is long.
    if (std::ranges::count(old_.inputs(), node.inputs.front()) > 0 &&
        std::ranges::count(old_.outputs, node.outputs.front()) > 0) {
      return false;
    }
    Order order = cheapest_order(node);
    op.axis = order[op.axis];
    return apply_with(node, op, std::move(order));
  }

  bool push(const Node& node, const ops::Reshape& op) {
    const Value x = node.inputs.front();
    if (x.size() != op.type.size() || x.type().is_per_axis()) return false;
    Value stored = rewriter_[x];
    ReshapeFirst steps{{}, stored.shape(), first_order(node)};
    if (x.shape() != op.type.shape) {
      steps = reshape_first(stored.shape(), steps.after, op.type.shape);
      if (moves_data(stored.shape(), steps.before)) stored = transposed(stored, steps.before);
    }
    set(node, ops::view(stored, {op.type.element(), steps.shape}), std::move(steps.after));
    return true;
  }

  bool push(const Node& node, ops::Slice op) {
    op.ranges = permuted(op.ranges, inverse(first_order(node)));
    return apply_to_stored(node, std::move(op));
  }

  bool push(const Node& node, ops::Pad op) {
    const Order back = inverse(first_order(node));
    op.before = permuted(op.before, back);
    op.after = permuted(op.after, back);
    return apply_to_stored(node, std::move(op));
  }

  bool push(const Node& node, ops::Reduce op) {
    op.axes = stored_axes(op.axes, first_order(node));
    return apply_to_stored(node, std::move(op));
  }

  bool push(const Node& node, ops::Scan op) {
    op.axis = first_order(node)[op.axis];
    return apply_to_stored(node, op);
  }

  /// Kernels that work on whole rows lose more on scattered ones than a Transpose costs.
  bool scatters_rows(const Node& node, const std::vector<int>& axes) {
    const Value x = node.inputs.front();
    return are_innermost(axes, x.shape()) &&
           !are_innermost(stored_axes(axes, first_order(node)), rewriter_[x].shape());
  }

  bool push(const Node& node, ops::Softmax op) {
    if (scatters_rows(node, {op.axis})) return false;
    op.axis = first_order(node)[op.axis];
    return apply_to_stored(node, std::move(op));
  }

  bool push(const Node& node, ops::Normalise op) {
    // Instance and group normalisation span all spatial axes, and lie between convolutions.
    const bool is_last_axis = op.axes == std::vector{node.inputs.front().rank() - 1};
    constexpr int64_t longest_row = 1024;
    if (is_last_axis && node.inputs.front().dim(-1).hint() <= longest_row &&
        scatters_rows(node, op.axes)) {
      return false;
    }
    op.axes = stored_axes(op.axes, first_order(node));
    return apply_to_stored(node, std::move(op));
  }

  bool push(const Node& node, ops::Resize op) {
    const Order order = first_order(node);
    for (ops::ResizeAxis& axis : op.axes) axis.axis = order[axis.axis];
    // Integers keep the order of their sums, on which their rounding depends.
    if (is_float(node.inputs.front().dtype()))
      std::ranges::sort(op.axes, {}, &ops::ResizeAxis::axis);
    return apply_to_stored(node, std::move(op));
  }

  bool push(const Node& node, ops::Gather op) {
    if (op.batch_axes != 0 || node.inputs[1].rank() != 1) return false;
    op.axis = first_order(node)[op.axis];
    return apply_to_stored(node, op);
  }

  /// An operand of a MatMul, whose flag takes on a pending exchange of the last two axes.
  Value matrix(Value old, bool& is_transposed) {
    const Order swapped = with_last_two_swapped(old.rank());
    if (cost_of(old, identity_order(old.rank())) == 0 || cost_of(old, swapped) > 0) {
      return settled(old);
    }
    is_transposed = !is_transposed;
    return stored_with(old, swapped);
  }

  bool push(const Node& node, ops::MatMul op) {
    const Value a = node.inputs[0];
    const Value b = node.inputs[1];
    Values inputs{{}, {}};
    for (size_t i = 2; i < node.inputs.size(); ++i) inputs.push_back(settled(node.inputs[i]));
    Order order = first_order(node);
    // One matrix meets each row of `a` alike, so the rows may come in any order.
    if (b.rank() == 2 && !op.transpose_a && order.back() == a.rank() - 1) {
      inputs[0] = rewriter_[a];
    } else {
      inputs[0] = matrix(a, op.transpose_a);
      order.clear();
    }
    inputs[1] = matrix(b, op.transpose_b);
    set(node, rewriter_.graph().apply(std::move(op), std::move(inputs)), std::move(order));
    return true;
  }

  /// Attention reads its keys and values in either layout, so it takes the one that they have.
  bool push(const Node& node, ops::Attention op) {
    const Order swapped{0, 2, 1, 3};
    const auto cost_with = [&](const Order& order) {
      return cost_of(node.inputs[1], order) + cost_of(node.inputs[2], order);
    };
    if (cost_with(swapped) >= cost_with(identity_order(4))) return false;
    op.heads_first = !op.heads_first;
    Values inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      inputs.push_back(i == 1 || i == 2 ? stored_with(input, swapped) : settled(input));
    }
    set(node, rewriter_.graph().apply(op, std::move(inputs)), {});
    return true;
  }

  const Graph& old_;
  Rewriter rewriter_;
  /// By old value. Empty where nothing is pending.
  std::vector<Order> pending_;
  /// By stored value and order.
  std::map<std::pair<int, Order>, Value> transposed_;
};

}  // namespace

std::unique_ptr<Graph> choose_layouts(const Graph& graph, const Uses& uses) {
  const auto is_transpose = [](const Node* node) { return node->as<ops::Transpose>() != nullptr; };
  if (std::ranges::none_of(uses.live_nodes(), is_transpose)) return nullptr;
  LayoutChooser layouts(graph);
  for (const Node* node : uses.live_nodes()) layouts.visit(*node);
  return layouts.finish();
}

}  // namespace falconet::passes
