// Translates an ONNX operator that the Builder adds, with the importer's tables.

#include "formats/onnx/attribute_map.hpp"
#include "formats/onnx/region_builder.hpp"
#include "formats/onnx_operator.hpp"

namespace falconet {
namespace onnx {
namespace {

/// The two operators that RegionBuilder handles itself, and that need no subgraph.
const OperatorEntry* find_plain_structural(std::string_view type) {
  static const OperatorEntry identity{"Identity",
                                      [](const LayerContext& layer) { return layer.input(0); }};
  static const OperatorEntry constant{"Constant", [](const LayerContext& layer) {
                                        const Literal literal = constant_value(layer);
                                        return layer.graph.constant(literal.type, literal.contents);
                                      }};
  if (type == identity.name) return &identity;
  if (type == constant.name) return &constant;
  unsupported("it takes a graph as an attribute, which only a model's file can hold");
}

}  // namespace
}  // namespace onnx

Translation onnx_translation(std::string_view op_type, const AttributeMap& attributes,
                             size_t output_count, int64_t opset) {
  const size_t dot = op_type.rfind('.');
  const std::string_view type = dot == op_type.npos ? op_type : op_type.substr(dot + 1);
  std::string_view domain = dot == op_type.npos ? "" : op_type.substr(0, dot);
  if (domain == "ai.onnx") domain = "";
  if (!onnx::is_supported(domain, type)) return nullptr;
  const onnx::OperatorEntry* entry = onnx::find_operator(domain, type);
  if (entry == nullptr) entry = onnx::find_plain_structural(type);

  const int oldest = domain.empty() ? 7 : 1;
  const int newest = onnx::newest_opset(domain);
  require(opset == 0 || (opset >= oldest && opset <= newest),
          "the opset is {}, but must be {} to {}", opset, oldest, newest);
  onnx::LayerDeclaration declaration{onnx::from_attribute_map(attributes),
                                     opset == 0 ? newest : static_cast<int>(opset),
                                     std::vector<bool>(output_count, true)};
  return [entry, declaration = std::move(declaration)](const Operands& operands) {
    const onnx::LayerContext layer(declaration, operands.graph, operands.inputs);
    Values results = onnx::translate(*entry, layer);
    for (const std::string_view name : layer.unread()) {
      fail(Error::Kind::invalid_argument, "it takes no attribute '{}' in opset {}", name,
           layer.opset);
    }
    return results;
  };
}

}  // namespace falconet
