#pragma once

// Describes an ONNX file's nodes as the quantiser's layers.

#include "quantise/network.hpp"
#include "quantise/onnx/constants.hpp"

namespace falconet::quantiser {

/// Where a layer lies in the file.
struct OnnxSite {
  /// In the order of `EditableGraph::for_each_graph`, in which the main graph is the first.
  size_t graph = 0;
  size_t node = 0;
  /// Which of the node's inputs the weights are.
  size_t operand = 1;
  /// The Add that gives a MatMul its bias, which counts as a part of that layer.
  std::optional<size_t> bias_node;
};

struct OnnxNetwork {
  Network network;
  /// One for each layer.
  std::vector<OnnxSite> sites;
};

/// The nodes of each graph must be sorted. `fed` names the inputs that a run gives.
OnnxNetwork describe_onnx(onnx::EditableModel& form, const Target& target,
                          const std::vector<std::string>& fed);

/// The role, weights and any obstacle of a Conv, ConvTranspose, Gemm or MatMul with 8-bit
/// activations. Empty for another node, or if the weights aren't a float constant.
std::optional<Layer> onnx_contraction_of(const onnx::EditableNode& node,
                                         const OnnxConstants& constants);

}  // namespace falconet::quantiser
