#include "passes/shape_graph.hpp"

#include <algorithm>
#include <map>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/movement.hpp"
#include "passes/optimise.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// Whether the node reads a table of weights, such as the embeddings of positions. A backend takes
/// rows of one in less time than a plan would need to allocate their copy.
bool reads_table(const Node& node) {
  return std::ranges::any_of(node.inputs, [](Value input) {
    return input && input.is_constant() && input.constant()->size() > Constant::small_size &&
           input.dtype() != DType::int64 && input.dtype() != DType::int32 &&
           input.dtype() != DType::boolean;
  });
}

bool has_same_formulas(const SymShape& a, const SymShape& b) {
  return std::ranges::equal(a, b, &SymInt::is_same);
}

/// Knows which values are one number repeated over an open shape, as `zeros_like(x)` is.
class Fills {
 public:
  explicit Fills(const Graph& graph) : scratch_(graph.evaluator()), numbers_(graph.value_count()) {}

  /// Call it for each node in order.
  void visit(const Node& node) {
    const Value result = node.outputs.front();
    if (result.type().is_per_axis() ||
        !std::ranges::all_of(node.inputs, [&](Value input) { return input && number_of(input); })) {
      return;
    }
    if (const auto* map = node.as<ops::Map>()) {
      ops::Map scalar = *map;
      scalar.shape.clear();
      Values inputs;
      for (const Value& input : node.inputs) {
        inputs.push_back(scratch_.constant({input.type().element(), {}}, number_of(input)));
      }
      numbers_[result.id()] = scratch_.apply(std::move(scalar), inputs).constant();
    } else if (node.inputs.size() == 1 && node.inputs.front().dtype() == result.dtype() &&
               (node.op->is_view() || node.as<ops::Copy>() || node.as<ops::Slice>() ||
                node.as<ops::Transpose>())) {
      numbers_[result.id()] = number_of(node.inputs.front());
    }
  }

  /// The one element, or null if the value isn't known to be a fill.
  SharedConstant number_of(Value value) const {
    if (!value.is_constant()) return numbers_[value.id()];
    return value.size().is_same(1) && !value.type().is_per_axis() ? value.constant() : nullptr;
  }

  /// Whether the node is a Map that needs only the number of each fill that it reads, since another
  /// input gives it its shape.
  bool can_broadcast_in(const Node& node) const {
    const auto* map = node.as<ops::Map>();
    return map != nullptr && std::ranges::any_of(node.inputs, [&](Value input) {
             return !number_of(input) && has_same_formulas(input.shape(), map->shape);
           });
  }

 private:
  Graph scratch_;
  /// By a value's id.
  std::vector<SharedConstant> numbers_;
};

/// Builds a graph in which no two nodes compute the same thing. Each block of a network derives its
/// own positions and masks from the same extents.
class UniqueNodes {
 public:
  explicit UniqueNodes(Graph& graph) : graph_(graph) {}

  Values add(const SharedOp& op, Values inputs) {
    std::string key = text("{} {}", op->name(), op->attributes());
    for (const SymInt number : sym_attributes_of(*op)) {
      key += text(" {}", number.is_symbolic() ? number.formula()->index : -1);
    }
    for (const Value& input : inputs) {
      if (!input || !input.is_constant()) {
        key += text(" %{}", input ? input.id() : -1);
      } else if (input.type().is_quantised()) {
        return graph_.add(op, std::move(inputs));
      } else {
        key += text(" {} {}", input.type(), input.constant()->digest().hexadecimal());
      }
    }
    Values& results = known_[std::move(key)];
    if (results.empty()) results = graph_.add(op, std::move(inputs));
    return results;
  }

 private:
  Graph& graph_;
  std::map<std::string, Values> known_;
};

/// Moves the nodes that depend on shapes alone from `graph` to `shapes`, whose outputs so far are
/// the graph's last inputs.
SplitGraph move_shape_nodes(const Graph& graph, Graph& shapes) {
  const Uses uses(graph);
  UniqueNodes unique(shapes);
  Fills fills(graph);
  // The shape graph's value for each old one that it computes.
  Values in_shapes(graph.value_count());
  const size_t first_from_shapes = graph.inputs().size() - shapes.outputs.size();
  for (size_t i = 0; i < shapes.outputs.size(); ++i) {
    in_shapes[graph.inputs()[first_from_shapes + i].id()] = shapes.outputs[i];
  }
  const auto is_from_shapes = [&](Value value) {
    return !value || value.is_constant() || in_shapes[value.id()];
  };

  Rewriter data(graph);
  // By the id of an output of the shape graph, the data graph's input for it.
  std::map<int, Value> passed;
  const auto pass_to_data = [&](Value value) {
    if (!value || !in_shapes[value.id()] || data[value]) return;
    Value& input = passed[in_shapes[value.id()].id()];
    if (!input) {
      shapes.outputs.push_back(in_shapes[value.id()]);
      input = data.graph().input(value.type());
    }
    data.set(value, input);
  };
  const auto copy_with_numbers_for_fills = [&](const Node& node) {
    Values inputs;
    for (const Value& input : node.inputs) {
      if (const SharedConstant number = input.is_constant() ? nullptr : fills.number_of(input)) {
        const Type type(input.type().element(), Shape(input.rank(), 1));
        inputs.push_back(data.graph().constant(type, number));
      } else {
        pass_to_data(input);
        inputs.push_back(data[input]);
      }
    }
    data.graph().origins = node.origins;
    data.set(node.outputs, data.graph().add(node.op, std::move(inputs)));
  };

  for (const Node* node : uses.live_nodes()) {
    fills.visit(*node);
    if (node->op->is_pure() && std::ranges::all_of(node->inputs, is_from_shapes) &&
        !reads_table(*node)) {
      Values inputs = node->inputs;
      for (Value& input : inputs) {
        if (!input) continue;
        input = input.is_constant() ? shapes.constant(input.type(), input.constant())
                                    : in_shapes[input.id()];
      }
      shapes.origins = node->origins;
      const Values results = unique.add(node->op, std::move(inputs));
      for (size_t i = 0; i < results.size(); ++i) in_shapes[node->outputs[i].id()] = results[i];
    } else if (fills.can_broadcast_in(*node)) {
      copy_with_numbers_for_fills(*node);
    } else {
      std::ranges::for_each(node->inputs, pass_to_data);
      data.copy(*node);
    }
  }
  std::ranges::for_each(graph.outputs, pass_to_data);
  return {lower(shapes, [](const Node&) { return false; }), data.finish()};
}

}  // namespace

SplitGraph split_off_shape_graph(const Graph& graph) {
  Graph shapes(graph.evaluator());
  return move_shape_nodes(graph, shapes);
}

SplitGraph split_again(SplitGraph graphs, const KeepsWhole& is_accepted) {
  const auto is_refused_source = [&](const Node* node) {
    return node->inputs.empty() && node->op->is_pure() && !is_accepted(*node);
  };
  const Uses uses(*graphs.data_graph);
  if (std::ranges::none_of(uses.live_nodes(), is_refused_source)) return graphs;
  return move_shape_nodes(*graphs.data_graph, *graphs.shape_graph);
}

}  // namespace falconet::passes
