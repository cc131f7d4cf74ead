#pragma once

// The phases of an export, in order.

#include "formats/onnx/export.hpp"
#include "formats/onnx/export/onnx_graph.hpp"
#include "passes/open_dimensions.hpp"

namespace falconet::onnx::writer {

/// Wraps an op whose operands and results have been put in ONNX's layout. For a convolution or a
/// Pool that is channels first. A Recurrent takes X, W, R, B and the initial state, as ONNX's LSTM
/// and GRU do.
struct InOnnxLayout final : Op {
  SharedOp op;
  std::vector<Type> results;

  std::string_view name() const override { return op->name(); }
  std::string attributes() const override { return text("rearranged {}", op->attributes()); }
  std::vector<Type> result_types(const Values& /*inputs*/) const override { return results; }
  /// Nothing can evaluate it, so it mustn't be folded.
  bool is_pure() const override { return false; }
};

/// Rewrites a graph into ops that have ONNX counterparts, in ONNX's layouts and with as few
/// Transposes as possible.
std::unique_ptr<Graph> to_onnx_layout(const Graph& graph);

/// Writes the result of `to_onnx_layout` as ONNX nodes. Formulas become arithmetic on the inputs'
/// shapes. Where ONNX needs a plain number, the formula is specialised, which adds a guard to
/// `trace`.
OnnxGraph write_graph(const Graph& graph, const Interface& interface, ShapeTrace& trace);

/// A model that has been traced with symbols, and then written.
struct TracedModel {
  const passes::OpenDimensions& dimensions;
  const passes::SymbolicInputs& inputs;
  const Graph& graph;
  /// How many guards the trace had once `graph` was made. The rest come from writing it.
  size_t graph_guards = 0;
};

/// A dimension for which the written graph is right at some extents only.
struct Restriction {
  size_t symbol = 0;
  /// The layer that causes it, if that is known.
  std::string layer;
};

/// Finds a dimension at some extent of which the model runs, but does other than the written graph.
/// It gives the batch, which is symbol 0, only if there is no other.
std::optional<Restriction> find_restriction(const TracedModel& model,
                                            const GraphForShapes& graph_for);

/// The bytes of the ModelProto.
std::string serialise(OnnxGraph graph, const Interface& interface,
                      std::span<const std::string> symbol_names);

}  // namespace falconet::onnx::writer
