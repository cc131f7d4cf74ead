#include "passes/rewriter.hpp"

#include <algorithm>

#include "ops/movement/copy.hpp"

namespace falconet::passes {

Rewriter::Rewriter(const Graph& old, const std::function<Type(Value)>& input_type)
    : old_(old),
      graph_(std::make_unique<Graph>(old.evaluator())),
      replacements_(old.value_count()) {
  for (const Value& input : old.inputs()) {
    set(input, graph_->input(input_type ? input_type(input) : input.type()));
  }
}

Value Rewriter::operator[](Value old) {
  if (!old) return {};
  Value& replacement = replacements_[old.id()];
  if (!replacement && old.is_constant()) replacement = graph_->constant(old.type(), old.constant());
  return replacement;
}

Values Rewriter::operator[](const Values& old) {
  Values values;
  values.reserve(old.size());
  for (const Value& value : old) values.push_back((*this)[value]);
  return values;
}

void Rewriter::set(const Values& old, const Values& replacements) {
  for (size_t i = 0; i < old.size(); ++i) set(old[i], replacements.at(i));
}

void Rewriter::copy(const Node& node) {
  graph_->origins = node.origins;
  Values inputs = (*this)[node.inputs];
  const Node* earlier = node.op->is_view() ? inputs.front().producer() : nullptr;
  if (earlier && earlier->op->is_view()) {
    set(node.outputs.front(), ops::view(inputs.front(), node.outputs.front().type()));
  } else {
    set(node.outputs, graph_->add(node.op, std::move(inputs)));
  }
}

std::unique_ptr<Graph> Rewriter::finish() {
  graph_->outputs = (*this)[old_.outputs];
  graph_->origins.clear();
  graph_->counterparts = std::move(replacements_);
  return std::move(graph_);
}

void merge_origins(Origins& origins, const Origins& more) {
  constexpr size_t max_origins = 32;
  for (const std::string_view name : more) {
    if (origins.size() >= max_origins) return;
    if (std::ranges::find(origins, name) == origins.end()) origins.push_back(name);
  }
}

}  // namespace falconet::passes
