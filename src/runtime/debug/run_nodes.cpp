#include "runtime/debug/run_nodes.hpp"

#include <algorithm>

#include "passes/optimise.hpp"

namespace falconet {
namespace {

/// Adds the nodes to an empty graph, and returns the elements of its inputs.
std::vector<Bytes> copy_nodes(const Nodes& nodes, const Values& outputs, const Lookup& lookup,
                              Graph& graph) {
  std::vector<Bytes> contents;
  std::map<int, Value> copies;
  const auto copies_of = [&](Values values) {
    for (Value& value : values) {
      if (!value) continue;
      Value& copy = copies[value.id()];
      if (!copy && value.is_constant()) copy = graph.constant(value.type(), value.constant());
      if (!copy) {
        copy = graph.input(value.type());
        contents.push_back(lookup(value));
      }
      value = copy;
    }
    return values;
  };
  for (const Node* node : nodes) {
    graph.origins = node->origins;
    const Values results = graph.add(node->op, copies_of(node->inputs));
    for (size_t i = 0; i < results.size(); ++i) copies[node->outputs[i].id()] = results[i];
  }
  graph.outputs = copies_of(outputs);
  return contents;
}

/// Memory for each value, made when it is first asked for.
class Memory {
 public:
  Bytes& operator[](Value value) {
    while (value.producer() != nullptr && value.producer()->op->is_view()) {
      value = value.producer()->inputs[0];
    }
    const auto [entry, is_new] = buffers_.try_emplace(value.id());
    if (!is_new) return entry->second;
    if (!value.is_constant()) return entry->second = Bytes::zeros(value.type().byte_size());
    // The copy is aligned, however the constant was stored.
    const Bytes contents = value.constant()->bytes();
    return entry->second = Bytes::copy_of(contents.data(), contents.size());
  }

  void run(const Step& step) {
    std::vector<const std::byte*> inputs;
    std::vector<std::byte*> outputs;
    for (const Value& input : step.inputs)
      inputs.push_back(input ? (*this)[input].data() : nullptr);
    for (const Value& output : step.outputs) outputs.push_back((*this)[output].data());
    const Bytes scratch = Bytes::allocate(round_up(static_cast<int64_t>(step.scratch_size), 64));
    for (int64_t task = 0; task < step.tasks; ++task) {
      step.kernel->run({inputs.data(), outputs.data(), scratch.data()}, task);
    }
  }

 private:
  std::map<int, Bytes> buffers_;
};

}  // namespace

Nodes nodes_leading_to(const Values& outputs, const std::function<bool(Value)>& is_start) {
  std::map<int, const Node*> nodes;
  for (Values pending = outputs; !pending.empty();) {
    const Node* node = pending.back().producer();
    pending.pop_back();
    if (!nodes.emplace(node->outputs[0].id(), node).second) continue;
    for (const Value& input : node->inputs) {
      if (input && input.producer() && !is_start(input)) pending.push_back(input);
    }
  }
  Nodes ordered;
  for (const auto& [id, node] : nodes) ordered.push_back(node);
  return ordered;
}

std::vector<Bytes> run_nodes(const Nodes& nodes, const Values& outputs, const Lookup& lookup,
                             const Backend& backend, WeightCache& weights) {
  Graph copy(evaluate);
  const std::vector<Bytes> contents = copy_nodes(nodes, outputs, lookup, copy);
  const auto graph = lower(copy, [&](const Node& node) { return !backend.refusal(node); });
  const Uses uses(*graph);
  Nodes partition = uses.live_nodes();
  std::erase_if(partition, [](const Node* node) { return node->op->is_view(); });

  Memory memory;
  for (size_t i = 0; i < contents.size(); ++i) memory[graph->inputs()[i]] = contents[i];
  if (!partition.empty()) {
    for (const Step& step : backend.compile(partition, {*graph, uses, weights})) memory.run(step);
  }
  std::vector<Bytes> results;
  for (const Value& output : graph->outputs) results.push_back(memory[output]);
  return results;
}

}  // namespace falconet
