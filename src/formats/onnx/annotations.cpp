#include "formats/onnx/annotations.hpp"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/dtype.hpp"
#include "formats/onnx/reader/proto.hpp"
#include "formats/onnx/reader/wire.hpp"

namespace falconet::onnx {
namespace {

constexpr const char* scale_key = "SCALE_TENSOR";
constexpr const char* zero_point_key = "ZERO_POINT_TENSOR";

std::optional<double> scalar_initialiser(const GraphProto& graph, std::string_view name,
                                         DType dtype) {
  const auto found = std::ranges::find(graph.initialisers, name, &NamedLiteral::name);
  if (found == graph.initialisers.end() || !found->literal.contents ||
      found->literal.type.dtype != dtype || found->literal.type.size() != 1) {
    return {};
  }
  return load_real(found->literal.contents->bytes().data(), dtype, 0);
}

}  // namespace

void read_annotation(std::string_view message, GraphProto& graph) {
  std::string_view tensor;
  std::map<std::string_view, std::string_view> entries;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) tensor = field.bytes();
    if (field.number() != 2) continue;
    const auto [key, value] = read_entry(field.bytes());
    entries[key] = value;
  }
  graph.annotations[tensor] = {entries[scale_key], entries[zero_point_key]};
}

std::string quantisation_annotation(const std::string& tensor, const std::string& scale,
                                    const std::string& zero_point) {
  std::string field;
  {
    protozero::pbf_writer graph(field);
    protozero::pbf_writer annotation(graph, annotation_field);
    annotation.add_string(1, tensor);
    for (const auto& [key, name] : {std::pair(scale_key, scale), {zero_point_key, zero_point}}) {
      protozero::pbf_writer entry(annotation, 2);
      entry.add_string(1, key);
      entry.add_string(2, name);
    }
  }
  return field;
}

std::optional<Quantisation> annotated_quantisation(const GraphProto& graph, const TensorInfo& port,
                                                   bool is_input) {
  if (!is_8_bit(port.dtype) || !graph.annotations.contains(port.name)) return {};
  const auto uses_integers = [&](const NodeProto& node) {
    const auto captures_port = [&](const Attribute& attribute) {
      return attribute.graph && std::ranges::count(attribute.graph->captures, port.name) > 0;
    };
    return (node.type != "DequantizeLinear" && std::ranges::count(node.inputs, port.name) > 0) ||
           std::ranges::any_of(node.attributes, captures_port);
  };
  if (is_input && std::ranges::any_of(graph.nodes, uses_integers)) return {};
  const auto& [scale_name, zero_point_name] = graph.annotations.at(port.name);
  const std::optional<double> scale = scalar_initialiser(graph, scale_name, DType::float32);
  const std::optional<double> zero_point = scalar_initialiser(graph, zero_point_name, port.dtype);
  if (!scale || !zero_point || !(*scale > 0) || !std::isfinite(*scale)) return {};
  return Quantisation{{static_cast<float>(*scale)}, {static_cast<int32_t>(*zero_point)}};
}

}  // namespace falconet::onnx
