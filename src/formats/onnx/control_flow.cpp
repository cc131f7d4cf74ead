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

const GraphProto& graph_attribute(const BoundNode& node, std::string_view name) {
  const Attribute* attribute = node.reader.find(name);
  if (attribute == nullptr || !attribute->graph) {
    fail(Error::Kind::invalid_model, "the attribute '{}' must be a graph", name);
  }
  return *attribute->graph;
}

void require_inputs(const BoundNode& node, int64_t first) {
  require(std::ranges::count(tail(node.inputs, first), no_slot) == 0,
          "an input that is needed is missing");
}

/// With nothing to stack, only the body's declarations say what the result is.
std::vector<Type> empty_scans(const GraphProto& body, int64_t first) {
  require(std::ssize(body.outputs) >= first, "its body gives {} outputs, but must give at least {}",
          body.outputs.size(), first);
  std::vector<Type> types;
  for (const ValueInfo& output : std::span(body.outputs).subspan(first)) {
    Shape shape{0};
    for (const int64_t extent : output.shape.value_or(Shape())) {
      shape.push_back(std::max<int64_t>(extent, 0));
    }
    types.emplace_back(output.data_type == 0 ? DType::float32 : dtype_from(output.data_type),
                       shape);
  }
  return types;
}

/// The region of a Loop while it is filled.
struct LoopBody {
  LoopBody(const Scope& outer, const GraphProto& graph, size_t value_count)
      : scope(outer.subgraph(*region)),
        iteration(scope.add_inputs(1)),
        condition(scope.add_inputs(1)),
        values(scope.add_inputs(value_count)) {
    scope.capture(outer, graph.captures);
  }

  std::shared_ptr<Region> region = std::make_shared<Region>();
  Scope scope;
  Slots iteration;
  Slots condition;
  /// The carried values, then the invariant ones but for captures.
  Slots values;
};

Slots lower_if(Scope& scope, const BoundNode& node) {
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
    Scope inner = scope.subgraph(*region);
    inner.capture(scope, captures);
    region->outputs = inner.add_graph(graph, {});
    return region;
  };
  return scope.add_step(node, node.inputs + scope.arguments_for(captures), node.outputs.size(),
                        If{branch(then_graph), branch(else_graph)});
}

Slots lower_loop(Scope& scope, const BoundNode& node) {
  const GraphProto& graph = graph_attribute(node, "body");
  Slots inputs = node.inputs;
  inputs.resize(std::max<size_t>(inputs.size(), 2), no_slot);
  const int carried = static_cast<int>(inputs.size()) - 2;
  if (carried > 0) require_inputs(node, 2);
  require(head(inputs, 2) != Slots(2, no_slot),
          "it has neither a trip count nor a condition, so it would never end");
  std::vector<Type> scans = empty_scans(graph, 1 + carried);
  LoopBody body(scope, graph, carried);
  body.region->outputs = body.scope.add_graph(graph, body.iteration + body.condition + body.values);
  return scope.add_step(node, inputs + scope.arguments_for(graph.captures),
                        graph.outputs.size() - 1, Loop{body.region, carried, std::move(scans)});
}

/// Along which axis, and in which direction, each of a Scan's inputs or outputs runs.
struct Courses {
  Courses(std::vector<int64_t> along, std::vector<int64_t> directions, size_t count)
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

/// Gives the number of steps, and then each input with its steps along the first axis.
Translation line_up(const Courses& courses) {
  return [courses](const Operands& in) {
    const int64_t steps = in.inputs[0].dim(courses.axes[0]);
    Values results{in.graph.integers({steps}, {DType::int64, {}})};
    for (size_t i = 0; i < in.inputs.size(); ++i) {
      require(in.inputs[i].dim(courses.axes[i]) == steps,
              "the scanned inputs have {} and {} steps, but must agree", steps,
              in.inputs[i].dim(courses.axes[i]));
      results.push_back(courses.oriented(ops::move_axis(in.inputs[i], courses.axes[i], 0), i));
    }
    return results;
  };
}

Translation lay_out(const Courses& courses) {
  return [courses](const Operands& in) {
    Values results;
    for (size_t i = 0; i < in.inputs.size(); ++i) {
      results.push_back(ops::move_axis(courses.oriented(in.inputs[i], i), 0, courses.axes[i]));
    }
    return results;
  };
}

/// Takes the iteration and some tensors, and gives each tensor's part for that iteration.
Values take_step(const Operands& in) {
  Values parts;
  for (const Value& x : std::span(in.inputs).subspan(1)) {
    parts.push_back(ops::gather(x, in.inputs[0], 0));
  }
  return parts;
}

/// Adds a Loop over the first axis of `scanned`. `fill(scope, states + parts)` adds the body.
template <class Fill>
Slots add_scan(Scope& scope, const BoundNode& node, const Slots& states, const Slots& scanned,
               const Courses& courses, std::vector<Type> scans, const Fill& fill) {
  const GraphProto& graph = graph_attribute(node, "body");
  const Slots lined_up = scope.add_step(node, scanned, 1 + scanned.size(), line_up(courses));
  const int carried = static_cast<int>(states.size());
  LoopBody body(scope, graph, carried + scanned.size());
  const Slots parts = body.scope.add_step(node, body.iteration + tail(body.values, carried),
                                          scanned.size(), Translation(take_step));
  body.region->outputs = body.condition + fill(body.scope, head(body.values, carried) + parts);
  const Slots inputs = Slots{lined_up[0], no_slot} + states + tail(lined_up, 1) +
                       scope.arguments_for(graph.captures);
  return scope.add_step(node, inputs, graph.outputs.size(),
                        Loop{body.region, carried, std::move(scans)});
}

Slots lower_scan(Scope& scope, const BoundNode& node) {
  const Attributes& attributes = node.reader;
  const GraphProto& graph = graph_attribute(node, "body");
  const bool is_batched = node.opset < 9;
  const int64_t skipped = is_batched ? 1 : 0;
  const int64_t scanned = attributes.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= std::ssize(node.inputs) - skipped,
          "num_scan_inputs is {}, but it has {} inputs", scanned, node.inputs.size());
  require_inputs(node, skipped);
  const int64_t carried = std::ssize(node.inputs) - skipped - scanned;
  const std::vector<Type> scans = empty_scans(graph, carried);
  const Courses inward(attributes.integers("scan_input_axes"),
                       attributes.integers(is_batched ? "directions" : "scan_input_directions"),
                       scanned);
  const Courses outward(attributes.integers("scan_output_axes"),
                        attributes.integers("scan_output_directions"), scans.size());

  const auto scan = [&](Scope& within, const Slots& inputs) {
    const Slots results =
        add_scan(within, node, head(inputs, carried), tail(inputs, carried), inward, scans,
                 [&](Scope& body, const Slots& values) { return body.add_graph(graph, values); });
    return head(results, carried) +
           within.add_step(node, tail(results, carried), scans.size(), lay_out(outward));
  };
  if (!is_batched) return scan(scope, node.inputs);

  // In opset 8 every input and output has a batch axis first, which an outer scan walks.
  if (node.inputs[0] != no_slot) {
    unsupported("opset 8's sequence_lens isn't supported; export the model with opset 9 or later");
  }
  return add_scan(scope, node, {}, tail(node.inputs, 1), Courses({}, {}, carried + scanned),
                  empty_scans(graph, 0), scan);
}

/// Takes the iteration and a SequenceMap's inputs, and gives its body's.
Values take_items(const Operands& in) {
  Values items;
  for (const Value& x : std::span(in.inputs).subspan(1)) {
    items.push_back(x.is_sequence() ? x.items().at(in.inputs[0].integer()) : x);
  }
  return items;
}

/// Takes some sequences, and then as many tensors to append to them.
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

Slots lower_sequence_map(Scope& scope, const BoundNode& node) {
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
  const Slots start = scope.add_step(node, node.inputs, 1 + count, begin);

  LoopBody body(scope, graph, count + node.inputs.size());
  const Slots items = body.scope.add_step(node, body.iteration + tail(body.values, count),
                                          node.inputs.size(), Translation(take_items));
  const Slots mapped = body.scope.add_graph(graph, items);
  body.region->outputs =
      body.condition + body.scope.add_step(node, head(body.values, count) + mapped, count,
                                           Translation(append_items));
  const Slots inputs =
      Slots{start[0], no_slot} + tail(start, 1) + node.inputs + scope.arguments_for(graph.captures);
  return scope.add_step(node, inputs, count, Loop{body.region, count});
}

}  // namespace

Lowering find_lowering(std::string_view type) {
  constexpr std::pair<std::string_view, Lowering> lowerings[] = {
      {"If", lower_if},
      {"Loop", lower_loop},
      {"Scan", lower_scan},
      {"SequenceMap", lower_sequence_map}};
  for (const auto& [name, lowering] : lowerings) {
    if (name == type) return lowering;
  }
  return nullptr;
}

}  // namespace falconet::onnx
