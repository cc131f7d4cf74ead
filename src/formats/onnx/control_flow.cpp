// Imports If, Loop, Scan and SequenceMap. The IR has only If and Loop (ir/imported_model.hpp), so
// Scan and SequenceMap become a Loop, with operators before and after it that adapt its operands.

#include "formats/onnx/control_flow.hpp"

#include <algorithm>

#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

Slots operator+(Slots first, const Slots& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Slots head(const Slots& slots, int64_t count) { return {slots.begin(), slots.begin() + count}; }
Slots tail(const Slots& slots, int64_t skipped) { return {slots.begin() + skipped, slots.end()}; }

const GraphProto& graph_attribute(const ResolvedNode& node, std::string_view name) {
  const Attribute* attribute = node.reader.find(name);
  if (attribute == nullptr || !attribute->graph) {
    fail(Error::Kind::invalid_model, "the attribute '{}' must be a graph", name);
  }
  return *attribute->graph;
}

void require_inputs(const ResolvedNode& node, int64_t first) {
  require(std::ranges::count(tail(node.inputs, first), no_slot) == 0,
          "an input that is needed is missing");
}

/// The type of each scan output after zero iterations. There is then nothing to stack, so the type
/// comes from the body's declared outputs, starting at index `first`.
std::vector<Type> empty_scan_types(const GraphProto& body, int64_t first) {
  require(std::ssize(body.outputs) >= first, "its body gives {} outputs, but must give at least {}",
          body.outputs.size(), first);
  std::vector<Type> types;
  for (const ValueInfo& output : std::span(body.outputs).subspan(first)) {
    SymShape shape{0};
    for (const SymInt extent : output.shape.value_or(SymShape())) {
      shape.push_back(std::max<int64_t>(extent, 0));
    }
    types.emplace_back(output.data_type == 0 ? DType::float32 : dtype_from(output.data_type),
                       shape);
  }
  return types;
}

/// The body of a Loop while it is being built. Its inputs are in the order that Loop requires.
struct LoopBody {
  LoopBody(const RegionBuilder& outer, const GraphProto& graph, size_t value_count)
      : builder(outer.subgraph(*region)),
        iteration(builder.add_inputs(1)),
        condition(builder.add_inputs(1)),
        values(builder.add_inputs(value_count)) {
    builder.capture(outer, graph.captures);
  }

  std::shared_ptr<Region> region = std::make_shared<Region>();
  RegionBuilder builder;
  Slots iteration;
  Slots condition;
  /// The loop-carried values, then the invariant ones. Values captured from outer graphs follow
  /// these.
  Slots values;
};

/// Both branches of the IR's If take the same arguments, so each is passed all that either
/// captures.
Slots import_if(RegionBuilder& builder, const ResolvedNode& node) {
  require(node.inputs.size() == 1, "it takes one input, the condition");
  require_inputs(node, 0);
  const GraphProto& then_graph = graph_attribute(node, "then_branch");
  const GraphProto& else_graph = graph_attribute(node, "else_branch");
  Names captures = then_graph.captures;
  captures.insert(captures.end(), else_graph.captures.begin(), else_graph.captures.end());
  std::ranges::sort(captures);
  captures.erase(std::unique(captures.begin(), captures.end()), captures.end());

  const auto branch = [&](const GraphProto& graph) {
    require(graph.outputs.size() == node.outputs.size(), "it has {} outputs, but a branch gives {}",
            node.outputs.size(), graph.outputs.size());
    auto region = std::make_shared<Region>();
    RegionBuilder inner = builder.subgraph(*region);
    inner.capture(builder, captures);
    region->outputs = inner.add_graph(graph, {});
    return region;
  };
  return builder.add_operator(node, node.inputs + builder.arguments_for(captures),
                              node.outputs.size(), If{branch(then_graph), branch(else_graph)});
}

/// ONNX's Loop has the same inputs and outputs as the IR's, except that captures become arguments.
Slots import_loop(RegionBuilder& builder, const ResolvedNode& node) {
  const GraphProto& graph = graph_attribute(node, "body");
  Slots inputs = node.inputs;
  inputs.resize(std::max<size_t>(inputs.size(), 2), no_slot);
  const int carried = static_cast<int>(inputs.size()) - 2;
  if (carried > 0) require_inputs(node, 2);
  require(head(inputs, 2) != Slots(2, no_slot),
          "it has neither a trip count nor a condition, so it would never end");
  std::vector<Type> scans = empty_scan_types(graph, 1 + carried);
  LoopBody body(builder, graph, carried);
  body.region->outputs =
      body.builder.add_graph(graph, body.iteration + body.condition + body.values);
  return builder.add_operator(node, inputs + builder.arguments_for(graph.captures),
                              graph.outputs.size() - 1,
                              Loop{body.region, carried, std::move(scans)});
}

/// The axis and the direction along which each of a Scan's inputs, or each of its outputs, runs.
struct ScanAxes {
  ScanAxes(std::vector<int64_t> along, std::vector<int64_t> directions, size_t count)
      : axes(std::move(along)), backwards(std::move(directions)) {
    for (std::vector<int64_t>* list : {&axes, &backwards}) {
      require(list->empty() || list->size() == count,
              "it scans {} values, but lists {} axes or directions for them", count, list->size());
      list->resize(count);
    }
  }

  Value oriented(Value x, size_t i) const { return backwards[i] != 0 ? ops::reverse(x, {0}) : x; }

  std::vector<int64_t> axes;
  std::vector<int64_t> backwards;
};

/// Runs before the loop. Its results are the trip count, and then each scanned input with its scan
/// axis moved to the front, and reversed if it runs backwards.
Translation prepare_scan_inputs(const ScanAxes& scan_axes) {
  return [scan_axes](const Operands& in) {
    const SymInt trip_count = in.inputs[0].dim(scan_axes.axes[0]);
    Values results{in.graph.integers({trip_count}, {DType::int64, {}})};
    for (size_t i = 0; i < in.inputs.size(); ++i) {
      require(in.inputs[i].dim(scan_axes.axes[i]) == trip_count,
              "the scanned inputs have {} and {} steps, but must agree", trip_count,
              in.inputs[i].dim(scan_axes.axes[i]));
      results.push_back(scan_axes.oriented(ops::move_axis(in.inputs[i], scan_axes.axes[i], 0), i));
    }
    return results;
  };
}

/// Runs after the loop. It moves each stacked output's first axis to where the Scan wants it.
Translation finish_scan_outputs(const ScanAxes& scan_axes) {
  return [scan_axes](const Operands& in) {
    Values results;
    for (size_t i = 0; i < in.inputs.size(); ++i) {
      results.push_back(ops::move_axis(scan_axes.oriented(in.inputs[i], i), 0, scan_axes.axes[i]));
    }
    return results;
  };
}

/// Takes the iteration number and some tensors, and returns each tensor's slice for that iteration.
Values take_slices(const Operands& in) {
  Values parts;
  for (const Value& x : std::span(in.inputs).subspan(1)) {
    parts.push_back(ops::gather(x, in.inputs[0], 0));
  }
  return parts;
}

/// Adds a Loop that carries `states` and iterates over the slices of `scanned`. `fill(builder,
/// inputs)` adds the body, whose inputs are the states and then the slices.
template <class Fill>
Slots add_scan(RegionBuilder& builder, const ResolvedNode& node, const Slots& states,
               const Slots& scanned, const ScanAxes& scan_axes, std::vector<Type> scans,
               const Fill& fill) {
  const GraphProto& graph = graph_attribute(node, "body");
  const Slots prepared =
      builder.add_operator(node, scanned, 1 + scanned.size(), prepare_scan_inputs(scan_axes));
  const int carried = static_cast<int>(states.size());
  LoopBody body(builder, graph, carried + scanned.size());
  const Slots parts = body.builder.add_operator(node, body.iteration + tail(body.values, carried),
                                                scanned.size(), Translation(take_slices));
  body.region->outputs = body.condition + fill(body.builder, head(body.values, carried) + parts);
  const Slots inputs = Slots{prepared[0], no_slot} + states + tail(prepared, 1) +
                       builder.arguments_for(graph.captures);
  return builder.add_operator(node, inputs, graph.outputs.size(),
                              Loop{body.region, carried, std::move(scans)});
}

Slots import_scan(RegionBuilder& builder, const ResolvedNode& node) {
  const Attributes& attributes = node.reader;
  const GraphProto& graph = graph_attribute(node, "body");
  const bool is_batched = node.opset < 9;
  const int64_t skipped = is_batched ? 1 : 0;
  const int64_t scanned = attributes.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= std::ssize(node.inputs) - skipped,
          "num_scan_inputs is {}, but it has {} inputs", scanned, node.inputs.size());
  require_inputs(node, skipped);
  const int64_t carried = std::ssize(node.inputs) - skipped - scanned;
  const std::vector<Type> scans = empty_scan_types(graph, carried);
  const ScanAxes input_axes(
      attributes.integers("scan_input_axes"),
      attributes.integers(is_batched ? "directions" : "scan_input_directions"), scanned);
  const ScanAxes output_axes(attributes.integers("scan_output_axes"),
                             attributes.integers("scan_output_directions"), scans.size());

  const auto scan = [&](RegionBuilder& within, const Slots& inputs) {
    const Slots results = add_scan(
        within, node, head(inputs, carried), tail(inputs, carried), input_axes, scans,
        [&](RegionBuilder& body, const Slots& values) { return body.add_graph(graph, values); });
    return head(results, carried) + within.add_operator(node, tail(results, carried), scans.size(),
                                                        finish_scan_outputs(output_axes));
  };
  if (!is_batched) return scan(builder, node.inputs);

  // In opset 8 every input and output has a batch axis first, which an outer scan walks.
  if (node.inputs[0] != no_slot) {
    unsupported("opset 8's sequence_lens isn't supported; export the model with opset 9 or later");
  }
  return add_scan(builder, node, {}, tail(node.inputs, 1), ScanAxes({}, {}, carried + scanned),
                  empty_scan_types(graph, 0), scan);
}

/// Takes the iteration number and a SequenceMap's inputs, and returns the body's inputs: the
/// current item of each sequence, and each plain tensor whole.
Values take_items(const Operands& in) {
  Values items;
  for (const Value& x : std::span(in.inputs).subspan(1)) {
    items.push_back(x.is_sequence() ? x.items().at(in.inputs[0].integer()) : x);
  }
  return items;
}

/// Takes some sequences and then as many tensors, and appends one tensor to each sequence.
Values append_items(const Operands& in) {
  const size_t count = in.inputs.size() / 2;
  Values sequences;
  for (size_t i = 0; i < count; ++i) {
    Values items = in.inputs[i].items();
    items.push_back(in.inputs[count + i]);
    sequences.push_back(in.graph.sequence(std::move(items)));
  }
  return sequences;
}

/// A Loop that carries one sequence for each output. They start empty, and grow by an item a turn.
Slots import_sequence_map(RegionBuilder& builder, const ResolvedNode& node) {
  require(!node.inputs.empty(), "it needs a sequence as its input");
  require_inputs(node, 0);
  const GraphProto& graph = graph_attribute(node, "body");
  const int count = static_cast<int>(graph.outputs.size());
  const Translation begin = [count](const Operands& in) {
    const int64_t length = std::ssize(in.inputs[0].items());
    for (const Value& x : in.inputs) {
      require(!x.is_sequence() || std::ssize(x.items()) == length,
              "its sequences must all have the first one's length, {}", length);
    }
    Values results(1 + count, in.graph.sequence({}));
    results[0] = in.graph.integers({length}, {DType::int64, {}});
    return results;
  };
  const Slots start = builder.add_operator(node, node.inputs, 1 + count, begin);

  LoopBody body(builder, graph, count + node.inputs.size());
  const Slots items = body.builder.add_operator(node, body.iteration + tail(body.values, count),
                                                node.inputs.size(), Translation(take_items));
  const Slots mapped = body.builder.add_graph(graph, items);
  body.region->outputs =
      body.condition + body.builder.add_operator(node, head(body.values, count) + mapped, count,
                                                 Translation(append_items));
  const Slots inputs = Slots{start[0], no_slot} + tail(start, 1) + node.inputs +
                       builder.arguments_for(graph.captures);
  return builder.add_operator(node, inputs, count, Loop{body.region, count});
}

}  // namespace

ControlFlowImporter find_control_flow(std::string_view type) {
  constexpr std::pair<std::string_view, ControlFlowImporter> importers[] = {
      {"If", import_if},
      {"Loop", import_loop},
      {"Scan", import_scan},
      {"SequenceMap", import_sequence_map}};
  for (const auto& [name, importer] : importers) {
    if (name == type) return importer;
  }
  return nullptr;
}

}  // namespace falconet::onnx
