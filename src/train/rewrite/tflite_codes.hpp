#pragma once

// The TFLite operators that training adds to a file or looks for.

#include "formats/tflite/editable_model.hpp"

namespace falconet::train {

/// BuiltinOperator.
namespace builtin {
enum : int {
  dequantize = 6,
  fully_connected = 9,
  logistic = 14,
  reshape = 22,
  softmax = 25,
  mean = 40,
  squeeze = 43,
  quantize = 114,
  densify = 124,
};
}  // namespace builtin

/// Whether the tensor's integers stand for real numbers. Converters also leave scales on others.
inline bool is_quantised(const tflite::EditableTensor& tensor) {
  using enum tflite::TypeCode;
  const std::vector<float>& scales = tensor.quantisation.scales;
  return !scales.empty() && (scales.size() > 1 || scales[0] != 0) &&
         (tensor.type == int8 || tensor.type == uint8 || tensor.type == int16 ||
          tensor.type == int4);
}

/// Adds the float32 form of a quantised tensor to `graph`, and the operator that computes it to
/// `operators`. Returns the new tensor.
inline int add_dequantize(tflite::EditableSubgraph& graph, int tensor,
                          std::vector<tflite::EditableOperator>& operators) {
  using enum tflite::TypeCode;
  const tflite::EditableTensor source = graph.tensors[tensor];
  const int result = graph.add({graph.unused_name(source.name + "_dequantised"), float32,
                                source.shape, source.shape_signature});
  const int version = source.type == uint8 ? 1 : source.type == int8 ? 2 : 3;
  operators.push_back({builtin::dequantize, "", version, {tensor}, {result}});
  return result;
}

}  // namespace falconet::train
