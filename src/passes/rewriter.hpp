#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Builds a new graph with the inputs and outputs of an old one, and keeps track of which new value
/// stands for each old one. A pass visits the old nodes in order, and copies or replaces each.
class Rewriter {
 public:
  /// `input_type`, if given, chooses another type for each of the old inputs.
  explicit Rewriter(const Graph& old, const std::function<Type(Value)>& input_type = nullptr);

  Graph& graph() { return *graph_; }

  /// The new graph's value for an old one. A constant is added to the new graph on first use, and
  /// shares its bytes with the old one.
  Value operator[](Value old);
  Values operator[](const Values& old);

  void set(Value old, Value replacement) { replacements_[old.id()] = replacement; }
  void set(const Values& old, const Values& replacements);

  /// Adds the node unchanged, on the new values of its inputs. A view of a view becomes one view.
  void copy(const Node& node);

  std::unique_ptr<Graph> finish();

 private:
  const Graph& old_;
  std::unique_ptr<Graph> graph_;
  Values replacements_;
};

/// Adds the names that `origins` lacks, up to a bound that keeps repeated merging cheap.
void merge_origins(Origins& origins, const Origins& more);

}  // namespace falconet::passes
