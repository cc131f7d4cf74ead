// Checks that a written graph is right for every extent of its open dimensions.
//
// It is right wherever its trace's guards hold. A guard that two extents differ doesn't matter: it
// comes from passing over a shortcut, such as that for an extent of 1, and the general case covers
// that too, provided that the results keep their shapes. Where another guard fails, the model is
// traced again, and must either reject those extents or give the same nodes.

#include <algorithm>

#include "formats/onnx/export/phases.hpp"
#include "ir/uses.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::onnx::writer {
namespace {

using Relation = ShapeTrace::Relation;

/// Gives a formula's value for one choice of extents.
using ValueOf = std::function<int64_t(SymInt)>;

Type bound_type(Value value, const ValueOf& value_of) {
  Type type = value.type();
  for (SymInt& extent : type.shape) extent = value_of(extent);
  return type;
}

SharedOp bound_op(const Node& node, const ValueOf& value_of) {
  const SharedOp op = node.op->rebound([&](SymInt& number) { number = value_of(number); });
  return op ? op : node.op;
}

std::string operand_text(Value value, const ValueOf& value_of) {
  if (!value) return "none";
  std::string line = to_text(bound_type(value, value_of));
  if (value.is_constant()) line += ops::to_text(value.constant()->digest());
  return line;
}

/// A line for each node and output, without formulas. Views are left out, since one that happens to
/// change nothing isn't added. Their effect shows in their readers' operands.
std::vector<std::string> listing(const Graph& graph, const ValueOf& value_of) {
  std::vector<std::string> lines;
  const Uses uses(graph);
  for (const Node* node : uses.live_nodes()) {
    if (node->op->is_view()) continue;
    std::string& line = lines.emplace_back(node->op->name());
    line += bound_op(*node, value_of)->attributes();
    for (const Value input : node->inputs) line += operand_text(input, value_of);
  }
  for (const Value output : graph.outputs) lines.push_back(operand_text(output, value_of));
  return lines;
}

/// Whether the inputs are so small that some node has nothing to compute, as when a window doesn't
/// fit. An export doesn't promise what ONNX's operators do then.
bool leaves_a_node_empty(const Graph& graph, const ValueOf& value_of) {
  Graph scratch(graph.evaluator());
  const Uses uses(graph);
  for (const Node* node : uses.live_nodes()) {
    const auto is_empty = [&](const Type& type) {
      return std::ranges::any_of(type.shape, [&](SymInt it) { return value_of(it) <= 0; });
    };
    if (std::ranges::any_of(node->outputs, is_empty, &Value::type)) return true;
    Values inputs;
    for (const Value input : node->inputs) {
      inputs.push_back(input ? scratch.temporary(bound_type(input, value_of)) : Value());
    }
    if (std::ranges::any_of(bound_op(*node, value_of)->result_types(inputs), is_empty)) return true;
  }
  return false;
}

bool has_same_output_shapes(const Graph& traced, const Graph& other, const ValueOf& value_of) {
  return std::ranges::equal(traced.outputs, other.outputs, [&](Value a, Value b) {
    return bound_type(a, value_of).shape == b.shape().hints();
  });
}

/// If the written graph is wrong at the breach, returns the layer to blame, which may be unnamed.
std::optional<std::string> fault_at(const passes::GuardBreach& breach, const TracedModel& model,
                                    const GraphForShapes& graph_for) {
  const auto& guards = model.inputs.trace->guards();
  // Writing compares extents only to choose among layouts that are each right, but it may have
  // specialised a formula.
  const auto from_writing = std::ranges::find_if(breach.guards, [&](size_t i) {
    return i >= model.graph_guards && guards[i].relation == Relation::equal;
  });
  const auto from_model = std::ranges::find_if(breach.guards, [&](size_t i) {
    return i < model.graph_guards && guards[i].relation != Relation::unequal;
  });
  const bool has_values = !breach.values.formulas.empty();
  const bool is_writing_wrong = from_writing != breach.guards.end();
  const bool needs_same_nodes = from_model != breach.guards.end();
  // A model may drop the batch axis of a single sample, but its export needn't.
  if (has_values && !is_writing_wrong && !needs_same_nodes && breach.moved.back() == 0) return {};

  const passes::SymbolicInputs inputs(model.dimensions, breach.extents);
  std::unique_ptr<Graph> other;
  try {
    other = graph_for(inputs.shapes);
  } catch (const Error&) {
    return {};
  }
  if (!has_values) return "";
  const std::string layer(guards[is_writing_wrong   ? *from_writing
                                 : needs_same_nodes ? *from_model
                                                    : breach.guards.front()]
                              .layer);
  const ValueOf value_of = std::cref(breach.values);
  try {
    if (leaves_a_node_empty(model.graph, value_of)) return {};
    if (is_writing_wrong || !has_same_output_shapes(model.graph, *other, value_of)) return layer;
    if (needs_same_nodes && listing(model.graph, value_of) != listing(*other, &SymInt::hint)) {
      return layer;
    }
  } catch (const Error&) {
    return layer;  // The traced nodes don't suit these extents.
  }
  return {};
}

}  // namespace

std::optional<Restriction> find_restriction(const TracedModel& model,
                                            const GraphForShapes& graph_for) {
  const ShapeTrace& trace = *model.inputs.trace;
  const std::vector<passes::GuardBreach> breaches = passes::guard_breaches(model.inputs);
  for (size_t symbol = model.inputs.symbols.size(); symbol-- > 0;) {
    for (const passes::GuardBreach& breach : breaches) {
      if (breach.moved.back() != symbol) continue;
      if (auto layer = fault_at(breach, model, graph_for)) return Restriction{symbol, *layer};
    }
    if (passes::is_pinned(trace, model.inputs.symbols[symbol])) return Restriction{symbol, ""};
  }
  return {};
}

}  // namespace falconet::onnx::writer
