#include "ir/bound_graph.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace falconet {

namespace {

/// Equal for two lists only if they are equal for every shape.
Shape formula_key(const SymShape& numbers) {
  Shape key;
  for (const SymInt it : numbers) {
    key.insert(key.end(), {it.is_symbolic() ? it.formula()->index : -1, it.hint()});
  }
  return key;
}

/// Sets `bound` to the values of `numbers`, and returns whether that changed it.
bool update_bound(Shape& bound, const SymShape& numbers, const SymbolValues& values) {
  if (std::ranges::equal(numbers, bound, {}, std::cref(values))) return false;
  bound.resize(numbers.size());
  std::ranges::transform(numbers, bound.begin(), std::cref(values));
  return true;
}

}  // namespace

BoundGraph::BoundGraph(const Graph& symbolic) : graph_(symbolic.evaluator()) {
  Values copies(symbolic.value_count());
  std::map<Shape, int> known_shapes;
  const auto copy_of = [&](Value value) {
    if (!value || copies[value.id()]) return value ? copies[value.id()] : value;
    ValueData& copy = graph_.new_value({value.type().element(), value.shape().hints()});
    copy.constant = value.constant();
    int& number = shape_numbers_.emplace_back(-1);
    if (value.shape().is_symbolic()) {
      number = known_shapes.try_emplace(formula_key(value.shape()), shapes_.size()).first->second;
      if (number == std::ssize(shapes_)) shapes_.push_back({value.shape(), value.shape().hints()});
      shapes_[number].copies.push_back(copy.type.shape.data());
    }
    return copies[value.id()] = Value(&copy);
  };
  for (const Value& input : symbolic.inputs()) graph_.inputs_.push_back(copy_of(input));
  const Uses uses(symbolic);
  std::map<std::tuple<std::string_view, std::string, Shape>, size_t> known_ops;
  for (const Node* node : uses.live_nodes()) {
    Node& copy =
        graph_.nodes_.emplace_back(Node{node->op, {}, {}, node->origins, graph_.nodes_.size()});
    for (const Value& input : node->inputs) copy.inputs.push_back(copy_of(input));
    for (const Value& output : node->outputs) {
      graph_.values_[copy.outputs.emplace_back(copy_of(output)).id()].producer = &copy;
    }
    SymShape attributes = sym_attributes_of(*node->op);
    // An impure op, such as a stream of random numbers, may be more than its attributes.
    if (!node->op->is_pure()) {
      ops_.push_back({node->op.get(), std::move(attributes), {}, {&copy}});
      continue;
    }
    const auto [known, is_new] = known_ops.try_emplace(
        {node->op->name(), node->op->attributes(), formula_key(attributes)}, ops_.size());
    if (is_new) ops_.push_back({node->op.get(), std::move(attributes)});
    ops_[known->second].copies.push_back(&copy);
    copy.op = ops_[known->second].copies.front()->op;
  }
  std::erase_if(ops_, [](const SymbolicOp& it) { return !it.attributes.is_symbolic(); });
  for (const Value& output : symbolic.outputs) graph_.outputs.push_back(copy_of(output));
  value_count_ = graph_.value_count();
  is_changed_.resize(graph_.nodes_.size());
  uses_.emplace(graph_);
  for (ValueData& value : graph_.values_) {
    if (shape_numbers_[value.id] < 0) {
      if (value.producer == nullptr) continue;
      largest_fixed_result_ = std::max(largest_fixed_result_, value.type.byte_size());
      continue;
    }
    SymbolicShape& it = shapes_[shape_numbers_[value.id]];
    for (const Node* reader : uses_->readers(Value(&value))) it.nodes.push_back(reader->id);
    if (value.producer == nullptr) continue;
    it.nodes.push_back(value.producer->id);
    it.element_size = std::max(it.element_size, size_of(value.type.dtype));
  }
}

void BoundGraph::bind(const SymbolValues& values) {
  graph_.nodes_.resize(is_changed_.size());
  graph_.values_.resize(value_count_);
  is_changed_.assign(is_changed_.size(), false);
  for (SymbolicShape& it : shapes_) {
    if (!update_bound(it.bound, it.shape, values)) continue;
    element_count(it.bound);  // This throws if the tensor is too large.
    for (SymInt* const copy : it.copies) std::ranges::copy(it.bound, copy);
    for (const size_t node : it.nodes) is_changed_[node] = true;
  }
  for (SymbolicOp& it : ops_) {
    if (!update_bound(it.bound, it.attributes, values)) continue;
    const SharedOp op = it.op->rebound([&](SymInt& number) { number = values(number); });
    for (Node* const copy : it.copies) {
      copy->op = op;
      is_changed_[copy->id] = true;
    }
  }
}

bool BoundGraph::are_alike(const Node& a, const Node& b) const {
  return a.op == b.op && std::ranges::equal(a.inputs, b.inputs, [&](Value x, Value y) {
           if (!x || !y) return !x && !y;
           return shape_numbers_[x.id()] == shape_numbers_[y.id()] && x.type() == y.type();
         });
}

size_t BoundGraph::largest_result() const {
  size_t largest = largest_fixed_result_;
  for (const SymbolicShape& it : shapes_) {
    largest = std::max<size_t>(largest, element_count(it.bound) * it.element_size);
  }
  return largest;
}

}  // namespace falconet
