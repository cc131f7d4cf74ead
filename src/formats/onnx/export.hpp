#pragma once

// Writes a model as standard ONNX, whichever format it came from.

#include <map>

#include "ir/graph.hpp"

namespace falconet::onnx {

/// Returns the whole model, specialised but not optimised, for inputs of these shapes, which have
/// formulas. Trained weights are constants in it. The exporter calls it several times.
using GraphForShapes = std::function<std::unique_ptr<Graph>(const std::vector<SymShape>& shapes)>;

/// What the file says besides the graph: the names of its inputs and outputs, and its metadata.
struct Interface {
  /// One for each of the graph's inputs and outputs. Each input has a shape, whose first axis is
  /// the batch. Of an output, only the name is used.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// For each input, a shape that the model accepts. A dimension that can't stay open is fixed at
  /// its extent here.
  std::vector<Shape> sample_shapes;
  /// Goes to `metadata_props`, beside the format version under "falconet.format".
  std::map<std::string, std::string> metadata;
};

struct Export {
  std::string bytes;
  /// One for each open dimension that had to be fixed.
  std::vector<std::string> notices;
};

/// Makes an ONNX file in which the inputs' open dimensions stay open. Its nodes are named after the
/// layers that they came from. Quantised parts are written as QDQ, so a quantised input or output
/// becomes float32. Throws an Error that names any layer that can't be written, or that can't be
/// written for every batch size.
Export export_model(const GraphForShapes& graph_for, const Interface& interface);

}  // namespace falconet::onnx
