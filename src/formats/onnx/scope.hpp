#pragma once

#include <unordered_map>

#include "formats/onnx/operators.hpp"
#include "formats/onnx/reader/proto.hpp"
#include "ir/imported_model.hpp"
#include "ir/notices.hpp"

namespace falconet::onnx {

using Slots = std::vector<Slot>;

/// What all scopes of one model share.
struct Ledger {
  const ModelProto& model;
  std::shared_ptr<Notices> notices;
  /// The highest version of each domain that a node has used.
  Opsets opsets_used;
  std::unordered_map<const Constant*, int> narrow_bits;
  /// Roughly the bytes that the regions take. Inlining could make that exponential in the file's.
  size_t spent = 0;
};

/// A node whose inputs are looked up, and whose attributes no longer refer to a function's.
struct BoundNode {
  std::string name;
  std::string_view type;
  Slots inputs;
  const Names& outputs;
  std::vector<Attribute> attributes;
  int opset = 0;
  /// For a node that the importer handles itself, rather than by a translation.
  Attributes reader{attributes};
};

/// The names that one graph or function body sees, while its nodes are added to a Region. A
/// function is inlined: it has a scope of its own in its caller's region.
class Scope {
 public:
  /// That of the main graph.
  Scope(Ledger& ledger, Region& region)
      : ledger_(ledger), region_(region), opsets_(&ledger.model.opsets) {}

  /// One for a subgraph, in a region of its own. It sees nothing until it is told to `capture`.
  Scope subgraph(Region& region) const;

  /// The slots among `names` that a subgraph has to be passed, which constants don't.
  Slots arguments_for(const Names& names) const;
  /// Makes `names` visible, and appends an input for each of `outer.arguments_for(names)`.
  void capture(const Scope& outer, const Names& names);

  /// Appends unnamed inputs to the region.
  Slots add_inputs(size_t count);
  /// Adds a graph's initialisers and nodes, with a slot for each input, and gives its outputs.
  Slots add_graph(const GraphProto& graph, const Slots& inputs);
  /// After `add_graph`, gives a slot of its own, which nothing reads, to each result that is
  /// another under a new name, as those of Identity and of calls are. Users can then ask for it by
  /// name.
  void add_aliases(const GraphProto& graph);
  /// Adds an operator on behalf of `node`, and gives new slots for its outputs.
  Slots add_step(const BoundNode& node, Slots inputs, size_t output_count,
                 decltype(Operator::action) action);

 private:
  Slot find(std::string_view name) const;
  Slot add_slot(SlotInfo info = {});
  Slot add_constant(std::string_view name, const Literal& literal);
  void spend(size_t bytes);

  std::vector<Attribute> bound_attributes(const NodeProto& node);
  Slots add_node(const NodeProto& node);
  int opset_of(std::string_view domain);
  Slots add_call(const BoundNode& node, const FunctionProto& function);
  Slots add_translation(BoundNode& node, const Rule& rule);

  Ledger& ledger_;
  Region& region_;
  const Opsets* opsets_;
  std::unordered_map<std::string_view, Slot> slots_;
  int depth_ = 0;

  /// The innermost call that is being inlined, or null outside functions.
  struct Frame;
  const Frame* frame_ = nullptr;
};

}  // namespace falconet::onnx
