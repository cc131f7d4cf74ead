#pragma once

// Writes a model as standard ONNX, whichever format it came from.

#include <map>

#include "ir/graph.hpp"

namespace falconet::onnx {

/// Returns the whole model, specialised but not optimised, for inputs whose first extent is
/// `batch`. Trained weights are constants in it. The exporter calls it for several batch sizes, all
/// above 1.
using GraphForBatch = std::function<std::unique_ptr<Graph>(int64_t batch)>;

/// What the file says besides the graph: the names of its inputs and outputs, and its metadata.
struct Interface {
  /// One for each of the graph's inputs and outputs. Only their names are used.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// Goes to `metadata_props`, beside the format version under "falconet.format".
  std::map<std::string, std::string> metadata;
};

/// Returns the bytes of an ONNX file with a dynamic batch size. Its nodes are named after the
/// layers that they came from. Quantised parts are written as QDQ, so a quantised input or output
/// becomes float32. Throws an Error that names any layer that can't be written.
std::string export_model(const GraphForBatch& graph_for, const Interface& interface);

}  // namespace falconet::onnx
