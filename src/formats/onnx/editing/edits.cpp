// The changes that an EditableModel and its parts offer.

#include <algorithm>

#include "formats/onnx/editable_model.hpp"
#include "formats/reading.hpp"

namespace falconet::onnx {
namespace {

/// Calls `visit` on each graph that is an attribute of the node. `Node` may be const.
template <class Node, class Visit>
void for_each_body(Node& node, const Visit& visit) {
  for (auto& attribute : node.attributes) {
    for (auto& body : attribute.graphs) visit(body);
  }
}

/// For each node, the nodes of the same graph whose outputs it reads.
std::vector<std::vector<int>> producers_of(const std::vector<EditableNode>& nodes) {
  std::map<std::string_view, int> producers;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const std::string& name : nodes[i].outputs) {
      if (!name.empty()) producers[name] = i;
    }
  }
  std::vector<std::vector<int>> needs(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : names_read_by(nodes[i])) {
      if (const auto found = producers.find(name); found != producers.end())
        needs[i].push_back(found->second);
    }
  }
  return needs;
}

std::set<std::string> initialiser_names(const EditableGraph& graph) {
  std::set<std::string> names;
  for (const EditableTensor& tensor : graph.initialisers) names.insert(tensor.name);
  return names;
}

/// The names that a subgraph reads from the graphs around it.
std::vector<std::string> captures_of(const EditableGraph& body) {
  std::set<std::string> own = initialiser_names(body);
  for (const EditableValue& input : body.inputs) own.insert(input.name);
  std::vector<std::string> read;
  for (const EditableValue& output : body.outputs) read.push_back(output.name);
  for (const EditableNode& node : body.nodes) {
    own.insert(node.outputs.begin(), node.outputs.end());
    std::ranges::move(names_read_by(node), std::back_inserter(read));
  }
  std::erase_if(read, [&](const std::string& name) { return own.contains(name); });
  return read;
}

}  // namespace

EditableAttribute EditableAttribute::of_integer(std::string name, int64_t value) {
  return {std::move(name), Kind::integer, {value}};
}

EditableAttribute EditableAttribute::of_real(std::string name, float value) {
  return {std::move(name), Kind::real, {}, {value}};
}

EditableAttribute EditableAttribute::of_integers(std::string name, std::vector<int64_t> values) {
  return {std::move(name), Kind::integers, std::move(values)};
}

const EditableAttribute* EditableNode::attribute(std::string_view wanted) const {
  const auto found = std::ranges::find(attributes, wanted, &EditableAttribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

// A writer that follows proto3 leaves out a number that is zero.

int64_t EditableNode::integer(std::string_view wanted, int64_t otherwise) const {
  const EditableAttribute* found = attribute(wanted);
  if (found == nullptr) return otherwise;
  return found->integers.empty() ? 0 : found->integers[0];
}

float EditableNode::real(std::string_view wanted, float otherwise) const {
  const EditableAttribute* found = attribute(wanted);
  if (found == nullptr) return otherwise;
  return found->reals.empty() ? 0 : found->reals[0];
}

void EditableNode::set(EditableAttribute given) {
  std::erase_if(attributes, [&](const EditableAttribute& it) { return it.name == given.name; });
  attributes.push_back(std::move(given));
}

std::vector<std::string> names_read_by(const EditableNode& node) {
  std::vector<std::string> names = node.inputs;
  std::erase(names, "");
  for_each_body(node, [&](const EditableGraph& body) {
    std::ranges::move(captures_of(body), std::back_inserter(names));
  });
  return names;
}

std::string take_name(std::set<std::string>& taken, const std::string& wanted) {
  std::string name = wanted;
  for (int i = 1; !taken.insert(name).second; ++i) name = text("{}_{}", wanted, i);
  return name;
}

void EditableGraph::for_each_graph(const std::function<void(EditableGraph&)>& visit) {
  visit(*this);
  for (EditableNode& node : nodes)
    for_each_body(node, [&](EditableGraph& body) { body.for_each_graph(visit); });
}

std::set<std::string> EditableGraph::names() const {
  std::set<std::string> all = initialiser_names(*this);
  for (const auto* values : {&inputs, &outputs, &value_infos}) {
    for (const EditableValue& value : *values) all.insert(value.name);
  }
  for (const EditableNode& node : nodes) {
    all.insert(node.name);
    all.insert(node.inputs.begin(), node.inputs.end());
    all.insert(node.outputs.begin(), node.outputs.end());
    for_each_body(node, [&](const EditableGraph& body) { all.merge(body.names()); });
  }
  return all;
}

void EditableGraph::sort() {
  const auto label = [&](int node) { return text("node '{}'", nodes[node].name); };
  std::vector<EditableNode> sorted;
  for (const int node : topological_order(producers_of(nodes), label))
    sorted.push_back(std::move(nodes[node]));
  nodes = std::move(sorted);
}

void EditableGraph::remove_unused() {
  for (EditableNode& node : nodes)
    for_each_body(node, [](EditableGraph& body) { body.remove_unused(); });
  sort();
  std::set<std::string> needed;
  for (const EditableValue& output : outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && needed.contains(name);
  };
  std::vector<EditableNode> kept;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    needed.insert(node->outputs.begin(), node->outputs.end());
    for (std::string& name : names_read_by(*node)) needed.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  nodes = std::move(kept);

  const std::set<std::string> defaults = initialiser_names(*this);
  const auto is_unused = [&](const auto& value) { return !is_needed(value.name); };
  std::erase_if(
      inputs, [&](const EditableValue& it) { return is_unused(it) && defaults.contains(it.name); });
  std::erase_if(initialisers, is_unused);
  std::erase_if(value_infos, is_unused);
}

void EditableModel::require_ir_version(int64_t version) {
  if (ir_version < 4 && version >= 4) {
    graph.for_each_graph([](EditableGraph& it) {
      const std::set<std::string> constants = initialiser_names(it);
      std::erase_if(it.inputs,
                    [&](const EditableValue& input) { return constants.contains(input.name); });
    });
  }
  ir_version = std::max(ir_version, version);
}

}  // namespace falconet::onnx
