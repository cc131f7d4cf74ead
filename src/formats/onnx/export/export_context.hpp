#pragma once

// What the functions that write one node of a Graph as ONNX nodes work with.

#include "formats/onnx/export/onnx_graph.hpp"

namespace falconet::ops {
struct Map;
struct Conv;
struct ConvTranspose;
struct MatMul;
struct Pool;
struct Recurrent;
struct Resize;
}  // namespace falconet::ops

namespace falconet::onnx::writer {

/// The node that is being exported, and the ONNX graph that it is written into.
struct ExportContext {
  OnnxGraph& target;
  const Node& node;
  /// The OnnxValue of each value written so far, indexed by the value's id. Constants aren't in it.
  const OnnxValues& written;

  /// Absent if the node has no such input.
  Value input(size_t index) const {
    return index < node.inputs.size() ? node.inputs[index] : Value();
  }
  Value output() const { return node.outputs.front(); }

  /// A value's stored elements, without dequantising. The value may be absent. If it is a constant,
  /// its name ends in `role`.
  OnnxValue raw_value(Value value, std::string_view role = "weight") const;
  /// A value's real numbers. This adds a DequantizeLinear if it is quantised.
  OnnxValue real_value(Value value, std::string_view role = "weight") const;
  /// Converts real numbers to the node's result type. This adds a QuantizeLinear if that is
  /// quantised.
  OnnxValue to_result_type(OnnxValue numbers) const;
};

OnnxValue dequantise_linear(OnnxGraph& target, OnnxValue x, const ElementType& element);
OnnxValue quantise_linear(OnnxGraph& target, OnnxValue x, const ElementType& element);

// Each `write` adds the ONNX nodes for one op, and returns the op's results.

// write_map.cpp
OnnxValues write(const ExportContext& context, const ops::Map& op);

// write_nn.cpp
OnnxValues write(const ExportContext& context, const ops::Conv& op);
OnnxValues write(const ExportContext& context, const ops::ConvTranspose& op);
OnnxValues write(const ExportContext& context, const ops::MatMul& op);
OnnxValues write(const ExportContext& context, const ops::Recurrent& op);

// write_pool.cpp
OnnxValues write(const ExportContext& context, const ops::Pool& op);

// write_resize.cpp
OnnxValues write(const ExportContext& context, const ops::Resize& op);

}  // namespace falconet::onnx::writer
