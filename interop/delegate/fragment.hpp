#pragma once

#include <vector>

#include "delegate/host_abi.hpp"

namespace falconet::interop {

/// A node of the host's graph. What it points to belongs to the host, and lasts as long as the
/// graph does.
struct HostNode {
  /// BuiltinOperator.CUSTOM
  static constexpr int custom_code = 32;

  TfLiteNode node;
  /// Its BuiltinOperator.
  int code = 0;
  std::string custom_name;
  int version = 1;

  std::span<const int> inputs() const { return items_of(node.inputs); }
  std::span<const int> outputs() const { return items_of(node.outputs); }
};

inline bool is_constant(const TfLiteTensor& tensor) {
  return tensor.allocation_type == TfLiteAllocationType::mmap_ro;
}

/// Some of the host's nodes, as a graph of their own. Tensors are given by the host's indices.
struct Fragment {
  /// `ordered` must be in an order in which the nodes can run.
  Fragment(const TfLiteContext& context, std::vector<HostNode> ordered,
           std::span<const int> results);

  std::vector<HostNode> nodes;
  /// What the nodes read and don't compute, apart from constants and variables.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// The variable tensors, in which recurrent layers keep their state.
  std::vector<int> variables;
};

std::vector<Shape> shapes_of(const TfLiteContext& context, std::span<const int> tensors);

}  // namespace falconet::interop
