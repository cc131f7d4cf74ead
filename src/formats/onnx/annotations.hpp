#pragma once

// ONNX's types have no scales. A graph's `quantization_annotation` gives them for its inputs and
// outputs, as the names of two initialisers.

#include <optional>
#include <string>
#include <string_view>

#include "falconet/tensor.hpp"

namespace falconet::onnx {

struct GraphProto;

/// The number of that field in GraphProto.
constexpr int annotation_field = 14;

/// Adds a TensorAnnotation message to the graph's `annotations`.
void read_annotation(std::string_view message, GraphProto& graph);

/// The field as it is encoded, for appending to a GraphProto.
std::string quantisation_annotation(const std::string& tensor, const std::string& scale,
                                    const std::string& zero_point);

/// The quantisation of an 8-bit input or output that is annotated with one scale and zero point.
/// An input has it only if nothing but DequantizeLinear reads it, since any other operator works on
/// the integers themselves.
std::optional<Quantisation> annotated_quantisation(const GraphProto& graph, const TensorInfo& port,
                                                   bool is_input);

}  // namespace falconet::onnx
