#include "passes/duplicates.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// Finds, for each node in order, an earlier one that computes the same.
class DuplicateFinder {
 public:
  explicit DuplicateFinder(const Graph& graph)
      : first_equal_(graph.value_count()),
        last_reader_(graph.value_count()),
        previous_reader_(graph.value_count()) {}

  const Node* find(const Node& node) {
    const auto varying = std::find_if(node.inputs.rbegin(), node.inputs.rend(),
                                      [](Value input) { return input && !input.is_constant(); });
    if (!node.op->is_pure() || varying == node.inputs.rend()) return nullptr;
    const Node*& last = last_reader_[first_equal(*varying).id()];
    const Node* other = last;
    for (int tries = 0; other && tries < max_tries; ++tries) {
      if (are_equal(node, *other)) {
        for (size_t i = 0; i < node.outputs.size(); ++i) {
          first_equal_[node.outputs[i].id()] = other->outputs[i];
        }
        return other;
      }
      other = previous_reader_[other->outputs.front().id()];
    }
    previous_reader_[node.outputs.front().id()] = std::exchange(last, &node);
    return nullptr;
  }

 private:
  // An unrolled loop takes thousands of different slices of one value.
  static constexpr int max_tries = 8;

  Value first_equal(Value value) const {
    return first_equal_[value.id()] ? first_equal_[value.id()] : value;
  }

  bool are_equal(Value a, Value b) const {
    if (!a || !b) return a == b;
    if (!a.is_constant() || !b.is_constant()) return first_equal(a) == first_equal(b);
    return a.constant()->digest() == b.constant()->digest() && a.type() == b.type();
  }

  bool are_equal(const Node& a, const Node& b) const {
    return a.op->name() == b.op->name() &&
           std::ranges::equal(a.inputs, b.inputs,
                              [&](Value x, Value y) { return are_equal(x, y); }) &&
           std::ranges::equal(a.outputs, b.outputs, {}, &Value::type, &Value::type) &&
           a.op->attributes() == b.op->attributes() &&
           sym_attributes_of(*a.op) == sym_attributes_of(*b.op);
  }

  Values first_equal_;
  /// For each value, a linked list of the nodes whose last varying input it is.
  std::vector<const Node*> last_reader_;
  std::vector<const Node*> previous_reader_;
};

}  // namespace

std::unique_ptr<Graph> merge_duplicates(const Graph& graph, const Uses& uses) {
  DuplicateFinder finder(graph);
  std::map<const Node*, const Node*> twin_of;
  std::map<const Node*, Origins> merged_origins;
  for (const Node* node : uses.live_nodes()) {
    if (const Node* twin = finder.find(*node)) {
      twin_of[node] = twin;
      merge_origins(merged_origins.try_emplace(twin, twin->origins).first->second, node->origins);
    }
  }
  if (twin_of.empty()) return nullptr;

  Rewriter rewriter(graph);
  for (const Node* node : uses.live_nodes()) {
    if (const auto twin = twin_of.find(node); twin != twin_of.end()) {
      rewriter.set(node->outputs, rewriter[twin->second->outputs]);
    } else if (const auto merged = merged_origins.find(node); merged != merged_origins.end()) {
      rewriter.copy({node->op, node->inputs, node->outputs, merged->second});
    } else {
      rewriter.copy(*node);
    }
  }
  return rewriter.finish();
}

}  // namespace falconet::passes
