#pragma once

// The phases of an export, in order. The first two run once for each of `probe_batch_sizes`.

#include <array>

#include "formats/onnx/export.hpp"
#include "formats/onnx/export/onnx_graph.hpp"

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

/// Writes the result of `to_onnx_layout` as ONNX nodes. All extents are still fixed.
OnnxGraph write_graph(const Graph& graph, const Interface& interface);

/// Two batch sizes show how a number depends on the batch, and the third checks that. They are
/// primes that few models have as an extent, so that no Reshape happens to do nothing for just one.
constexpr std::array<int64_t, 3> probe_batch_sizes{19, 23, 29};

/// In the shapes of an OnnxGraph's inputs and outputs, these mark the batch size, and any other
/// extent that varies with it.
constexpr int64_t batch_extent = -1;
constexpr int64_t open_extent = -2;

/// Merges the graphs for `probe_batch_sizes` into one that works for any batch size.
OnnxGraph with_dynamic_batch(std::array<OnnxGraph, probe_batch_sizes.size()> graphs);

/// The bytes of the ModelProto.
std::string serialise(OnnxGraph graph, const Interface& interface);

}  // namespace falconet::onnx::writer
