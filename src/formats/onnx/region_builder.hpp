#pragma once

// Turns the nodes of an ONNX graph into the operators of a Region.

#include <unordered_map>

#include "formats/custom_operators.hpp"
#include "formats/onnx/operators.hpp"
#include "formats/onnx/reader/proto.hpp"
#include "ir/imported_model.hpp"
#include "ir/notices.hpp"

namespace falconet::onnx {

using Slots = std::vector<Slot>;

/// What all the RegionBuilders of one model share.
struct ImportState {
  const ModelProto& model;
  std::shared_ptr<Notices> notices;
  /// The highest version of each domain that a node has used.
  Opsets opsets_used;
  /// The stored width, 4 or 2 bits, of each constant that the reader has widened to 8.
  std::unordered_map<const Constant*, int> sub_byte_bits;
  /// Roughly the bytes that the regions take so far. Inlining functions could make that exponential
  /// in the size of the file, so it is counted against a limit.
  size_t bytes_used = 0;
};

/// A NodeProto whose input names have been resolved to slots, and whose references to a function's
/// attributes have been replaced by their values.
struct ResolvedNode {
  std::string name;
  std::string_view type;
  Slots inputs;
  const Names& outputs;
  std::vector<Attribute> attributes;
  int opset = 0;
  /// Reads the attributes of a node that the importer handles itself, such as If or Constant.
  Attributes reader{attributes};
};

/// The name of a node's operator, with its domain unless that is the standard one.
std::string kind_of(const NodeProto& node);

/// The application's definition of a node's operator, or an empty one. It can't replace a standard
/// operator, since a TFLite model's custom operator may well have such a name.
CustomOperator custom_operator_for(const NodeProto& node);

/// The value of a Constant node, from whichever attribute holds it.
Literal constant_value(const Attributes& node);

/// Adds the nodes of one graph or function body to a Region, and maps the value names that are
/// visible there to slots. A function is inlined: its builder has names of its own, but adds to its
/// caller's region.
class RegionBuilder {
 public:
  /// The builder of the main graph.
  RegionBuilder(ImportState& state, Region& region)
      : state_(state), region_(region), opsets_(&state.model.opsets) {}

  /// A builder for a subgraph. It sees no outer names until `capture` is called.
  RegionBuilder subgraph(Region& region) const;

  /// The slots that must be passed to a subgraph that reads `names`. Constants are left out, since
  /// `capture` copies them into the subgraph's region.
  Slots arguments_for(const Names& names) const;
  /// Makes `names` visible, and appends an input for each of `outer.arguments_for(names)`.
  void capture(const RegionBuilder& outer, const Names& names);

  /// Appends unnamed inputs to the region.
  Slots add_inputs(size_t count);
  /// Adds a graph's initialisers and nodes, given a slot for each input, and returns its outputs.
  Slots add_graph(const GraphProto& graph, const Slots& inputs);
  /// Identity nodes and function calls only give an existing slot a second name. Called after
  /// `add_graph`, this adds a slot for each such name, so that users can ask for it as an output.
  void add_aliases(const GraphProto& graph);
  /// Adds an Operator that bears `node`'s name, and returns new slots for its outputs.
  Slots add_operator(const ResolvedNode& node, Slots inputs, size_t output_count,
                     decltype(Operator::action) action);

 private:
  Slot find(std::string_view name) const;
  Slot add_slot(SlotInfo info = {});
  Slot add_constant(std::string_view name, const Literal& literal);
  /// Counts `bytes` towards the size of the imported model, and throws if that passes the limit.
  void charge(size_t bytes);

  std::vector<Attribute> resolve_attributes(const NodeProto& node);
  Slots add_node(const NodeProto& node);
  int opset_of(std::string_view domain);
  Slots add_call(const ResolvedNode& node, const FunctionProto& function);
  Slots add_translation(ResolvedNode& node, const OperatorEntry& entry);
  Slots add_custom(const ResolvedNode& node, const CustomOperator& definition);

  ImportState& state_;
  Region& region_;
  const Opsets* opsets_;
  std::unordered_map<std::string_view, Slot> slots_;
  /// The TensorProto.DataType code of each of the graph's outputs, or 0 where it has none.
  std::unordered_map<std::string_view, int64_t> output_types_;
  int depth_ = 0;

  /// The innermost call that is being inlined, or null outside functions.
  struct InlinedCall;
  const InlinedCall* inlined_ = nullptr;
};

}  // namespace falconet::onnx
