// Sorts a graph's nodes topologically, and finds the values that it reads from enclosing graphs.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "formats/onnx/reader/proto.hpp"
#include "formats/reading.hpp"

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
  const auto label = [&](int node) { return text("node '{}'", label_of(graph.nodes[node])); };
  for (const int node : topological_order(std::move(needs), label)) {
    nodes.push_back(std::move(graph.nodes[node]));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace falconet::onnx
