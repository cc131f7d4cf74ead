#include "runtime/debug/rewrite_checker.hpp"

#include <algorithm>
#include <set>

#include "passes/rewriter.hpp"
#include "runtime/debug/rounding.hpp"

namespace falconet {
namespace {

/// Computes a graph's values on `reference`, a node at a time and as they are asked for.
class Interpreter {
 public:
  Interpreter(const Graph& graph, const std::vector<Bytes>& inputs, WeightCache& weights)
      : uses(graph), weights_(weights), is_done_(graph.value_count()) {
    for (size_t i = 0; i < inputs.size(); ++i) set(graph.inputs()[i], inputs[i]);
  }

  const Uses uses;
  const std::unique_ptr<Backend> reference = make_backend("reference");
  const Lookup lookup = [this](Value value) { return contents_.at(value.id()); };

  void set(Value value, Bytes contents) {
    contents_[value.id()] = std::move(contents);
    is_done_[value.id()] = true;
  }

  /// Runs the nodes that `value` needs and that haven't run yet, and returns them in order.
  Nodes compute(Value value) {
    const auto is_done = [&](Value it) { return is_done_[it.id()]; };
    Nodes nodes = is_done(value) ? Nodes() : nodes_leading_to({value}, is_done);
    for (const Node* node : nodes) {
      const std::vector<Bytes> results =
          run_nodes({node}, node->outputs, lookup, *reference, weights_);
      for (size_t i = 0; i < results.size(); ++i) set(node->outputs[i], results[i]);
    }
    return nodes;
  }

  /// Frees the inputs of these nodes that nothing still needs.
  void release_inputs(const Nodes& nodes, const std::function<bool(Value)>& is_wanted) {
    const auto has_run = [&](const Node* reader) { return is_done_[reader->outputs[0].id()]; };
    for (const Node* node : nodes) {
      for (const Value& input : node->inputs) {
        if (input && !is_wanted(input) && std::ranges::all_of(uses.readers(input), has_run)) {
          contents_.erase(input.id());
        }
      }
    }
  }

 private:
  WeightCache& weights_;
  std::vector<bool> is_done_;
  std::map<int, Bytes> contents_;
};

/// The value that the rewritten graph really computes with the same bytes, or absent.
Value survivor_of(Value value, const Graph& rewritten, const Uses& uses) {
  Value twin = rewritten.counterparts[value.id()];
  while (twin && twin.producer() && twin.producer()->op->is_view()) {
    twin = twin.producer()->inputs[0];
  }
  return twin && (!twin.producer() || uses.is_used(twin)) ? twin : Value();
}

Finding finding_for(const Nodes& nodes, const std::string& detail) {
  Origins origins;
  for (const Node* node : nodes) passes::merge_origins(origins, node->origins);
  return {.kind = Finding::Kind::mismatch,
          .layers = {origins.begin(), origins.end()},
          .backend = "optimiser",
          .kernel = "graph rewrite",
          .detail = "a rewrite changes what these layers compute: " + detail +
                    ". Without fast math, fewer rewrites are made"};
}

}  // namespace

std::vector<Finding> check_rewrites(const Graph& original, const Graph& rewritten,
                                    const std::vector<Bytes>& inputs, WeightCache& weights) {
  Interpreter before(original, inputs, weights);
  Interpreter after(rewritten, inputs, weights);
  std::vector<std::pair<Value, Value>> pairs;
  // The ids of the rewritten graph's values, once for each comparison that is still to come.
  std::multiset<int> awaited;
  for (const Node* node : before.uses.live_nodes()) {
    for (const Value& value : node->outputs) {
      const Value twin = survivor_of(value, rewritten, after.uses);
      if (!twin) continue;
      pairs.emplace_back(value, twin);
      awaited.insert(twin.id());
    }
  }

  std::vector<Finding> findings;
  for (const auto& [value, twin] : pairs) {
    const Nodes ran = twin.is_constant() ? Nodes() : after.compute(twin);
    const Bytes found = twin.is_constant() ? twin.bytes() : after.lookup(twin);
    awaited.erase(awaited.find(twin.id()));
    after.release_inputs(ran, [&](Value it) { return awaited.contains(it.id()); });

    const Evaluation evaluation{before.compute(value), {value}, {found}, /*is_rewritten=*/true};
    const auto is_pure = [](const Node* node) { return node->op->is_pure(); };
    if (!evaluation.nodes.empty() && std::ranges::all_of(evaluation.nodes, is_pure)) {
      if (const auto detail =
              beyond_rounding(evaluation, before.lookup, *before.reference, weights)) {
        findings.push_back(finding_for(evaluation.nodes, *detail));
      }
    }
    before.set(value, found);
    before.release_inputs(evaluation.nodes, [](Value) { return false; });
  }
  return findings;
}

}  // namespace falconet
