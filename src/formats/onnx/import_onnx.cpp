#include <set>

#include "formats/import.hpp"
#include "formats/onnx/ml_model.hpp"
#include "formats/onnx/scope.hpp"

namespace falconet {
namespace onnx {
namespace {

/// Counts the operators in the main graph, its subgraphs and the functions that they call, and
/// refuses all those that aren't supported at once.
std::map<std::string, int64_t> survey(const ModelProto& model) {
  std::map<std::string, int64_t> counts;
  std::map<std::string, std::string_view> missing;
  std::vector<const GraphProto*> pending{&model.graph};
  std::set<const FunctionProto*> called;
  const auto add_subgraphs = [&](const std::vector<Attribute>& attributes) {
    for (const Attribute& attribute : attributes) {
      if (attribute.graph) pending.push_back(attribute.graph.get());
    }
  };
  while (!pending.empty()) {
    const GraphProto& graph = *pending.back();
    pending.pop_back();
    for (const NodeProto& node : graph.nodes) {
      const std::string kind =
          node.domain.empty() ? std::string(node.type) : text("{}.{}", node.domain, node.type);
      ++counts[kind];
      add_subgraphs(node.attributes);
      if (const FunctionProto* function = model.callee(node)) {
        if (!called.insert(function).second) continue;
        pending.push_back(&function->body);
        add_subgraphs(function->defaults);
      } else if (!is_supported(node.domain, node.type)) {
        missing.emplace(kind, label_of(node));
      }
    }
  }
  if (missing.empty()) return counts;
  std::string list;
  for (const auto& [kind, first] : missing) {
    list += text("{}{} (first at node '{}')", list.empty() ? "" : ", ", kind, first);
  }
  unsupported("the model uses operators that aren't supported: {}", list);
}

Port port_of(const ValueInfo& value, bool is_input) {
  Port port{{std::string(value.name), DType::float32, value.shape}};
  try {
    if (value.kind != "tensor") {
      unsupported("its type is '{}', but a model's inputs and outputs must be tensors", value.kind);
    }
    // An output that is added to look inside a model often has no type, and needs none.
    if (is_input || value.data_type != 0) port.info.dtype = dtype_from(value.data_type);
    if (value.shape) check_rank(*value.shape);
  } catch (const Error& error) {
    fail(error.kind(), "{} '{}': {}", is_input ? "input" : "output", value.name, error.what());
  }
  return port;
}

}  // namespace
}  // namespace onnx

Source import_onnx(const Bytes& file, const std::filesystem::path& folder) {
  const onnx::ModelProto model = onnx::read_model(file, folder);
  Source source{.format = "onnx"};
  source.operator_counts = onnx::survey(model);
  if (model.refusal) throw Error(*model.refusal);
  onnx::refuse_ml_strings(model.graph);
  source.parameters = model.parameters;
  source.files = model.external_files;
  require(!model.graph.outputs.empty(), "the model has no outputs");
  for (const auto& input : model.graph.inputs) source.inputs.push_back(onnx::port_of(input, true));
  for (const auto& output : model.graph.outputs)
    source.outputs.push_back(onnx::port_of(onnx::without_zip_map(model.graph, output), false));

  auto main = std::make_shared<Region>();
  onnx::Ledger ledger{model};
  onnx::Scope scope(ledger, *main);
  main->outputs = scope.add_graph(model.graph, scope.add_inputs(source.inputs.size()));
  scope.add_aliases(model.graph);
  source.main = std::move(main);
  return source;
}

}  // namespace falconet
