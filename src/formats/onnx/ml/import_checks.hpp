#pragma once

// What a model with ai.onnx.ml operators needs when it is opened, before any shape is known.

#include "formats/onnx/reader/proto.hpp"

namespace falconet::onnx {

/// Throws, with the remedy, if an ai.onnx.ml node's class labels or categories are strings.
void refuse_ml_strings(const GraphProto& graph);

/// Returns the declaration of a graph output as Falconet delivers it. ZipMap would turn scores into
/// a map for each row, so an output that comes from one is declared as those scores: float32 [rows,
/// classes]. Other outputs are unchanged.
ValueInfo without_zip_map(const GraphProto& graph, const ValueInfo& output);

}  // namespace falconet::onnx
