#include "passes/update_in_place.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "ir/shape_tensor.hpp"
#include "ir/shape_trace.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/in_place.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "passes/rewriter.hpp"

namespace falconet::passes {
namespace {

/// The next power of two, so that moving a cache to a larger buffer takes constant time for each
/// row on average. As a formula of the length, it needs no guard and no symbol of its own.
SymInt cache_capacity_for(SymInt length) {
  const auto rounded = [](int64_t rows) {
    constexpr int64_t least = 16;
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp(rows, least, max_elements)));
  };
  if (!length.is_symbolic()) return rounded(length);
  return ShapeTrace::apply("capacity", {length}, rounded(length.hint()),
                           [=](std::span<const int64_t> rows) { return rounded(rows[0]); });
}

/// The node that alone reads `value`, as its first input only, and whose result is exactly one of
/// the graph's outputs. Otherwise null.
const Node* sole_update_of(Value value, const Uses& uses) {
  const Node* node = uses.sole_reader(value);
  const bool suits = node != nullptr && node->inputs[0] == value &&
                     std::ranges::count(node->inputs, value) == 1 &&
                     std::ranges::count(value.graph().outputs, node->outputs[0]) == 1;
  return suits ? node : nullptr;
}

const Node* overwrite_of(Value input, const Uses& uses) {
  Value rows = input;
  while (const Node* view = uses.sole_reader(rows)) {
    if (!view->op->is_view() || view->outputs[0].dtype() != rows.dtype()) break;
    rows = view->outputs[0];
  }
  const Node* node = sole_update_of(rows, uses);
  const auto* scatter = node != nullptr ? node->as<ops::Scatter>() : nullptr;
  return scatter != nullptr && scatter->combine == ops::Combine::replace ? node : nullptr;
}

bool writes_into_fixed_cache(const Node& node) {
  const auto* ragged = node.as<ops::RaggedConcat>();
  return ragged != nullptr && ragged->keeps_length;
}

/// Gives the inputs of the Overwrites that stand in for RaggedConcats that keep their length. All
/// the caches of a decoder are written at the same rows, so they share their indices.
class RaggedOverwrites {
 public:
  Values inputs_for(Value cache, Value rows, Value starts) {
    using namespace ops;
    const SymShape extents{cache.dim(0), cache.dim(1), cache.dim(2), rows.dim(2)};
    if (starts != starts_ || !std::ranges::equal(extents, extents_, &SymInt::is_same)) {
      Graph& graph = cache.graph();
      const Value lane = reshape(iota(graph, cache.dim(0) * cache.dim(1), DType::int64),
                                 {cache.dim(0), cache.dim(1), 1});
      const Value indices = lane * extent_like(lane, cache.dim(2)) + unsqueeze(starts, {2}) +
                            iota(graph, rows.dim(2), DType::int64, 2, 3);
      starts_ = starts;
      extents_ = extents;
      indices_ = reshape(indices, {indices.size()});
    }
    return {reshape(cache, {element_count(cache.shape(), 0, 3), cache.dim(3)}), indices_,
            reshape(rows, {indices_.size(), cache.dim(3)})};
  }

 private:
  Value starts_;
  SymShape extents_;
  Value indices_;
};

/// The axis of a Concat or a RaggedConcat, or -1 for another node.
int concat_axis_of(const Node& node) {
  if (const auto* concat = node.as<ops::Concat>()) return concat->axis;
  return node.as<ops::RaggedConcat>() ? ops::RaggedConcat::axis : -1;
}

/// Whether the node is an Attention whose keys and values both come from `appends`, and which can
/// therefore stop at their length.
bool can_read_caches(const Node& node, const std::set<const Node*>& appends) {
  const auto* attention = node.as<ops::Attention>();
  if (attention == nullptr) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Node* producer = node.inputs[i] ? node.inputs[i].producer() : nullptr;
    const bool is_cache = appends.contains(producer);
    if (is_cache != (i == 1 || i == 2)) return false;
    if (is_cache && concat_axis_of(*producer) != attention->key_axis()) return false;
  }
  return true;
}

/// Removes the Concats whose results have to be dense. Keys and values go together.
void drop_unreadable_appends(std::set<const Node*>& appends, const Uses& uses) {
  const auto can_read = [&](const Node* it) { return can_read_caches(*it, appends); };
  const auto must_be_dense = [&](const Node* concat) {
    return !std::ranges::all_of(uses.readers(concat->outputs[0]), can_read);
  };
  while (std::erase_if(appends, must_be_dense) > 0) {
  }
}

/// Makes a fused Attention stop at the length of the caches that are among its `inputs`.
void give_length(const Node& attention, Values& inputs, const KeepsWhole& accepts) {
  inputs.resize(std::max(inputs.size(), ops::Attention::lengths_input + 1));
  const Value given = inputs[ops::Attention::lengths_input];
  const Value held = inputs[1].producer()->outputs[1];
  Value length = given ? ops::map(ops::Scalar::min, {given, held}) : held;
  // A GPU has no int64 arithmetic. If that had to wait for the Append, it would split the GPU's
  // work at every layer.
  if (given && !accepts(*length.producer())) {
    const SymInt rows = attention.inputs[1].dim(attention.as<ops::Attention>()->key_axis());
    length = ops::map(ops::Scalar::min, {given, ops::extent_like(given, rows)});
  }
  inputs[ops::Attention::lengths_input] = length;
}

/// The same for an Attention that will be decomposed. Given a length, its pieces would work on the
/// whole capacity, and need int64 arithmetic that a GPU lacks.
void cut_to_length(const Node& attention, Values& inputs) {
  const int axis = attention.as<ops::Attention>()->key_axis();
  for (const size_t i : {1, 2}) {
    inputs[i] = ops::slice(inputs[i], axis, {0, attention.inputs[i].dim(axis)});
  }
}

}  // namespace

std::unique_ptr<Graph> update_in_place(const Graph& graph, const Uses& uses,
                                       const OptimiseOptions& options) {
  std::set<const Node*> appends;
  std::set<const Node*> overwrites;
  for (size_t i = 0; i < options.writable_inputs.size(); ++i) {
    const Value input = graph.inputs()[i];
    if (!options.writable_inputs[i] || input.type().is_per_axis()) continue;
    if (const Node* node = overwrite_of(input, uses)) overwrites.insert(node);
    const Node* node = sole_update_of(input, uses);
    if (node == nullptr || concat_axis_of(*node) < 0 || node->inputs.size() == 1) continue;
    (writes_into_fixed_cache(*node) ? overwrites : appends).insert(node);
  }
  drop_unreadable_appends(appends, uses);
  if (appends.empty() && overwrites.empty()) return nullptr;

  Rewriter rewriter(graph, [&](Value input) {
    Type type = input.type();
    if (const Node* concat = uses.sole_reader(input);
        appends.contains(concat) && concat->inputs[0] == input) {
      const int axis = concat_axis_of(*concat);
      type.shape[axis] = cache_capacity_for(concat->outputs[0].dim(axis));
    }
    return type;
  });
  Graph& rewritten = rewriter.graph();
  Values journals;
  RaggedOverwrites ragged;
  // The executor looks for an Overwrite's own result among the outputs, rather than a view of it.
  std::map<size_t, Value> overwritten;
  for (const Node* node : uses.live_nodes()) {
    rewritten.origins = node->origins;
    Values inputs = rewriter[node->inputs];
    if (appends.contains(node)) {
      ops::Append op;
      op.axis = concat_axis_of(*node);
      op.length = node->inputs[0].dim(op.axis);
      if (node->as<ops::Concat>()) {
        inputs = {inputs[0], ops::concat(Values(inputs.begin() + 1, inputs.end()), op.axis)};
      }
      rewriter.set(node->outputs[0], rewritten.apply(op, inputs));
    } else if (overwrites.contains(node)) {
      if (node->as<ops::RaggedConcat>())
        inputs = ragged.inputs_for(inputs[0], inputs[1], inputs[2]);
      const Values results = rewritten.add(std::make_shared<const ops::Overwrite>(), inputs);
      rewriter.set(node->outputs[0], ops::reshape(results[0], node->outputs[0].shape()));
      const auto output = std::ranges::find(graph.outputs, node->outputs[0]);
      overwritten[output - graph.outputs.begin()] = results[0];
      journals.push_back(results[1]);
    } else if (node->as<ops::Attention>() && appends.contains(node->inputs[1].producer())) {
      options.keeps_whole(*node) ? give_length(*node, inputs, options.keeps_whole)
                                 : cut_to_length(*node, inputs);
      rewriter.set(node->outputs, rewritten.add(node->op, std::move(inputs)));
    } else {
      rewriter.copy(*node);
    }
  }
  std::unique_ptr<Graph> result = rewriter.finish();
  for (const auto& [index, value] : overwritten) result->outputs[index] = value;
  result->outputs.insert(result->outputs.end(), journals.begin(), journals.end());
  return result;
}

}  // namespace falconet::passes
