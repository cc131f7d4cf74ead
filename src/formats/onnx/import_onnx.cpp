// The ONNX importer's entry point. It checks that every operator is supported, describes the
// model's inputs and outputs, and has RegionBuilder convert the graph.

#include <algorithm>
#include <set>

#include "formats/import.hpp"
#include "formats/onnx/annotations.hpp"
#include "formats/onnx/ml/import_checks.hpp"
#include "formats/onnx/region_builder.hpp"

namespace falconet {
namespace onnx {
namespace {

/// The operators that aren't supported, each with the first node that uses it.
using Missing = std::map<std::string, std::string_view>;

/// Counts the operators in the main graph, its subgraphs and the functions that they call, and
/// returns those that aren't supported.
Missing survey(const ModelProto& model, std::map<std::string, int64_t>& counts) {
  Missing missing;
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
      const std::string kind = kind_of(node);
      ++counts[kind];
      add_subgraphs(node.attributes);
      if (custom_operator_for(node)) continue;
      if (const FunctionProto* function = model.callee(node)) {
        if (!called.insert(function).second) continue;
        pending.push_back(&function->body);
        add_subgraphs(function->defaults);
      } else if (!is_supported(node.domain, node.type)) {
        missing.emplace(kind, label_of(node));
      }
    }
  }
  return missing;
}

[[noreturn]] void refuse(const Missing& missing) {
  std::string list;
  for (const auto& [kind, first] : missing) {
    list += text("{}{} (first at node '{}')", list.empty() ? "" : ", ", kind, first);
  }
  unsupported(
      "the model uses operators that aren't supported: {}. Export the model without them, or {}",
      list, custom_operator_remedy);
}

Port port_of(const ValueInfo& value, bool is_input) {
  Port port{{std::string(value.name), DType::float32, value.shape}};
  port.info.dimension_names.assign(value.dimension_names.begin(), value.dimension_names.end());
  try {
    if (value.kind != "tensor") {
      unsupported("its type is '{}', but a model's inputs and outputs must be tensors", value.kind);
    }
    // An output that is added to look inside a model often has no type, and needs none.
    if (is_input || value.data_type != 0) port.info.dtype = dtype_from(value.data_type);
    if (value.shape) check_rank(value.shape->size());
  } catch (const Error& error) {
    fail(error.kind(), "{} '{}': {}", is_input ? "input" : "output", value.name, error.what());
  }
  return port;
}

/// The inputs that have an initialiser as their default value. Before IR version 4 every weight had
/// to be listed as an input, so, as in ONNX Runtime, such files have none. An input of a type that
/// no caller could supply stays a constant.
std::vector<TensorInfo> optional_inputs_of(const ModelProto& model) {
  std::vector<TensorInfo> infos;
  if (model.ir_version < 4) return infos;
  std::set<std::string_view> seen;
  for (const ValueInfo& input : model.graph.optional_inputs) {
    try {
      if (seen.insert(input.name).second) infos.push_back(port_of(input, true).info);
    } catch (const Error&) {
      continue;
    }
  }
  return infos;
}

/// Turns the named optional inputs into ordinary ones, after the others.
void feed(GraphProto& graph, const std::vector<TensorInfo>& optional,
          const std::vector<std::string>& names) {
  std::set<std::string_view> fed;
  for (const std::string& name : names) {
    if (std::ranges::find(optional, name, &TensorInfo::name) == optional.end()) {
      std::string list;
      for (const TensorInfo& info : optional) {
        list += text("{}'{}'", list.empty() ? "" : ", ", info.name);
      }
      fail(Error::Kind::invalid_argument,
           "'{}' is to be fed, but is no input with a default value; those are: {}", name,
           list.empty() ? "none" : list);
    }
    if (!fed.insert(name).second) {
      fail(Error::Kind::invalid_argument, "'{}' is listed twice among the fed inputs", name);
    }
    graph.inputs.push_back(*std::ranges::find(graph.optional_inputs, name, &ValueInfo::name));
  }
  std::erase_if(graph.initialisers,
                [&](const NamedLiteral& initialiser) { return fed.contains(initialiser.name); });
}

/// A value's type for a message, such as "string [?, 3]" or "sequence".
std::string declared_type(const ValueInfo& value) {
  if (value.kind != "tensor") return std::string(value.kind);
  if (!value.shape) return data_type_name(value.data_type);
  std::string extents;
  for (const int64_t extent : *value.shape) {
    extents += (extents.empty() ? "" : ", ") + (extent < 0 ? "?" : std::to_string(extent));
  }
  return text("{} [{}]", data_type_name(value.data_type), extents);
}

/// Describes the model's inputs or outputs. One of an unsupported type is an error, unless
/// `lacking` is given, in which case it is listed there.
std::vector<Port> ports_of(const std::vector<ValueInfo>& values, bool are_inputs,
                           std::vector<std::string>* lacking) {
  std::vector<Port> ports;
  for (const ValueInfo& value : values) {
    try {
      ports.push_back(port_of(value, are_inputs));
    } catch (const Error& error) {
      if (lacking == nullptr || error.kind() != Error::Kind::unsupported) throw;
      lacking->push_back(
          text("{} '{}': {}", are_inputs ? "input" : "output", value.name, declared_type(value)));
    }
  }
  return ports;
}

void add_main_region(ImportedModel& source, const ModelProto& model,
                     std::shared_ptr<Notices> notices) {
  auto main = std::make_shared<Region>();
  ImportState state{model, std::move(notices)};
  RegionBuilder builder(state, *main);
  main->outputs = builder.add_graph(model.graph, builder.add_inputs(source.inputs.size()));
  builder.add_aliases(model.graph);
  source.main = std::move(main);
  for (const auto& [domain, version] : state.opsets_used) {
    if (version <= newest_opset(domain)) continue;
    source.notices.push_back(
        text("the model uses opset {} of {}, but the newest that Falconet knows is {}, so an "
             "operator that has changed since may give wrong results",
             version, domain.empty() ? "ai.onnx" : domain, newest_opset(domain)));
  }
}

}  // namespace
}  // namespace onnx

ImportedModel import_onnx(const Bytes& file, const ExternalData& external,
                          const ModelOptions& options, const std::shared_ptr<Notices>& notices) {
  onnx::ModelProto model = onnx::read_model(file, external.path, external.files);
  ImportedModel source{.format = "onnx"};
  std::vector<std::string>* lacking = options.allow_unsupported ? &source.unsupported : nullptr;
  const onnx::Missing missing = onnx::survey(model, source.operator_counts);
  if (lacking == nullptr && !missing.empty()) onnx::refuse(missing);
  if (lacking == nullptr && model.refusal) throw Error(*model.refusal);
  for (const auto& [kind, first] : missing) source.unsupported.push_back(kind);
  if (model.refusal) source.unsupported.emplace_back(model.refusal->what());
  if (lacking == nullptr) onnx::refuse_ml_strings(model.graph);
  source.parameters = model.parameters;
  source.files = model.external_files;
  require(!model.graph.outputs.empty(), "the model has no outputs");
  source.optional_inputs = onnx::optional_inputs_of(model);
  onnx::feed(model.graph, source.optional_inputs, options.fed_inputs);
  source.inputs = onnx::ports_of(model.graph.inputs, true, lacking);
  std::vector<onnx::ValueInfo> outputs = model.graph.outputs;
  for (onnx::ValueInfo& output : outputs) output = onnx::without_zip_map(model.graph, output);
  source.outputs = onnx::ports_of(outputs, false, lacking);
  for (Port& port : source.inputs)
    port.info.quantisation = onnx::annotated_quantisation(model.graph, port.info, true);
  for (Port& port : source.outputs)
    port.info.quantisation = onnx::annotated_quantisation(model.graph, port.info, false);
  if (!source.unsupported.empty()) return source;

  try {
    if (lacking != nullptr) onnx::refuse_ml_strings(model.graph);
    onnx::add_main_region(source, model, notices);
  } catch (const Error& error) {
    if (lacking == nullptr || error.kind() != Error::Kind::unsupported) throw;
    lacking->emplace_back(error.what());
  }
  return source;
}

}  // namespace falconet
