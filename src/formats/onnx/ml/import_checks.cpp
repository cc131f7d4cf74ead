#include "formats/onnx/ml/import_checks.hpp"

#include <algorithm>
#include <ranges>

namespace falconet::onnx {
namespace {

constexpr std::string_view ml_domain = "ai.onnx.ml";
constexpr int64_t float32_code = 1;

}  // namespace

void refuse_ml_strings(const GraphProto& graph) {
  for (const NodeProto& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) refuse_ml_strings(*attribute.graph);
      // ZipMap's labels only name the columns of its scores.
      if (node.domain != ml_domain || node.type == "ZipMap") continue;
      if (!attribute.name.ends_with("_strings") || attribute.strings.empty()) continue;
      const bool are_labels = attribute.name == "classlabels_strings";
      unsupported(
          "node '{}' ({}): its {} are strings, which aren't supported; encode them as integers "
          "(with scikit-learn's {}, for example), then fit and export the model again",
          label_of(node), node.type, are_labels ? "class labels" : "categories",
          are_labels ? "LabelEncoder" : "OrdinalEncoder");
    }
  }
}

ValueInfo without_zip_map(const GraphProto& graph, const ValueInfo& output) {
  if (output.kind == "tensor") return output;
  std::string_view name = output.name;
  for (const NodeProto& node : std::views::reverse(graph.nodes)) {
    if (node.inputs.empty() || std::ranges::count(node.outputs, name) == 0) continue;
    if (node.domain == ml_domain && node.type == "ZipMap") {
      int64_t classes = 0;
      for (const Attribute& labels : node.attributes) {
        classes += std::ssize(labels.integers) + std::ssize(labels.strings);
      }
      return {output.name, "tensor", float32_code, SymShape{-1, classes > 0 ? classes : -1}};
    }
    if (!node.domain.empty() || (node.type != "Identity" && node.type != "Cast")) break;
    name = node.inputs.front();
  }
  return output;
}

}  // namespace falconet::onnx
