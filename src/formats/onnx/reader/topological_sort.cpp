// Sorts a graph's nodes topologically, and finds the values that it reads from enclosing graphs.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "formats/onnx/reader/proto.hpp"

namespace falconet::onnx {
namespace {

/// For each value's name, the index of the node that produces it, or one of the two codes below.
using Producers = std::unordered_map<std::string_view, int>;
/// The value is an input or an initialiser of the graph.
constexpr int given = -1;
/// The value comes from an enclosing graph.
constexpr int captured = -2;

Producers producers_in(const GraphProto& graph) {
  Producers producers;
  const auto define = [&](std::string_view name, int producer) {
    require(name.empty() || producers.emplace(name, producer).second,
            "the value '{}' is defined twice", name);
  };
  // Some exporters repeat an initialiser, and other runtimes let the last one count.
  for (const NamedLiteral& initialiser : graph.initialisers) producers[initialiser.name] = given;
  for (const ValueInfo& input : graph.inputs) define(input.name, given);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string_view name : graph.nodes[i].outputs) define(name, i);
  }
  return producers;
}

/// A depth-first topological sort, which keeps an order that is valid already. `needs` lists the
/// nodes that each node reads from. It doesn't recurse, since a chain of nodes may be of any
/// length.
std::vector<int> topological_order(const GraphProto& graph, std::vector<std::vector<int>> needs) {
  enum class State : std::uint8_t { waiting, open, placed };
  std::vector<State> states(needs.size(), State::waiting);
  std::vector<int> order;
  std::vector<int> path;
  const auto visit = [&](int node) {
    require(states[node] != State::open, "node '{}' depends on its own output",
            label_of(graph.nodes[node]));
    if (states[node] == State::placed) return;
    states[node] = State::open;
    path.push_back(node);
  };
  for (int root = 0; root < std::ssize(needs); ++root) {
    for (visit(root); !path.empty();) {
      const int node = path.back();
      if (needs[node].empty()) {
        states[node] = State::placed;
        order.push_back(node);
        path.pop_back();
      } else {
        visit(needs[node].back());
        needs[node].pop_back();
      }
    }
  }
  return order;
}

}  // namespace

void sort_and_find_captures(GraphProto& graph) {
  std::unordered_set<std::string_view> initialised;
  for (const NamedLiteral& initialiser : graph.initialisers) initialised.insert(initialiser.name);
  const auto has_default = [&](const ValueInfo& input) { return initialised.contains(input.name); };
  std::ranges::copy_if(graph.inputs, std::back_inserter(graph.optional_inputs), has_default);
  std::erase_if(graph.inputs, has_default);

  Producers producers = producers_in(graph);
  const auto producer_of = [&](std::string_view name) {
    if (name.empty()) return given;
    const auto [entry, is_new] = producers.emplace(name, captured);
    if (is_new) graph.captures.push_back(name);
    return entry->second;
  };
  std::vector<std::vector<int>> needs;
  for (const NodeProto& node : graph.nodes) {
    std::vector<int>& needed = needs.emplace_back();
    const auto reads = [&](const Names& names) {
      for (const std::string_view name : names) {
        if (const int producer = producer_of(name); producer >= 0) needed.push_back(producer);
      }
    };
    reads(node.inputs);
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) reads(attribute.graph->captures);
    }
  }
  for (const ValueInfo& output : graph.outputs) producer_of(output.name);

  std::vector<NodeProto> nodes;
  for (const int node : topological_order(graph, std::move(needs))) {
    nodes.push_back(std::move(graph.nodes[node]));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace falconet::onnx
