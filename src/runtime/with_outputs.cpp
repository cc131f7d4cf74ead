// Model::with_outputs: a copy of a model that also returns some of its intermediate tensors.

#include <algorithm>

#include "passes/open_dimensions.hpp"
#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "runtime/names.hpp"
#include "runtime/whole_stage.hpp"

namespace falconet {
namespace {

/// What tracing tells of one of a region's outputs.
struct InferredOutput {
  bool is_tensor = false;
  ElementType element;
  passes::DeclaredShape declared;
};

/// Describes each of the region's outputs, or none if only a run can tell.
std::vector<InferredOutput> infer_outputs(const ImportedModel& source, const Region& region) {
  std::vector<TensorInfo> inputs;
  for (const Port& port : source.inputs) {
    if (!port.info.shape) return {};
    inputs.push_back(port.info);
  }
  struct DependsOnData {};
  std::vector<InferredOutput> outputs(region.outputs.size());
  const auto shapes_for = [&](const passes::SymbolicInputs& given) {
    const std::optional<Stage> stage = whole_stage(source, region, given.shapes, given.trace.get());
    if (!stage) throw DependsOnData();
    std::vector<SymShape> shapes;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueType& result = *stage->terminator.results[i].value_type;
      outputs[i] = {result.kind == ValueType::Kind::tensor, result.type};
      shapes.push_back(result.type.shape);
    }
    return shapes;
  };
  try {
    const std::vector<passes::DeclaredShape> declared = passes::infer_shapes(inputs, shapes_for);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].declared = declared[i];
    return outputs;
  } catch (const DependsOnData&) {
    return {};
  } catch (const Error&) {
    return {};  // A run says what is wrong, if it isn't the hints.
  }
}

/// Declares the ports from `first` on. ONNX files needn't give the types of intermediate tensors.
void declare(ImportedModel& source, size_t first) {
  Region asked = *source.main;
  asked.outputs.erase(asked.outputs.begin(), asked.outputs.begin() + static_cast<int64_t>(first));
  const std::vector<InferredOutput> inferred = infer_outputs(source, asked);
  for (size_t i = 0; i < asked.outputs.size(); ++i) {
    TensorInfo& info = source.outputs[first + i].info;
    if (!inferred.empty() && !inferred[i].is_tensor) {
      unsupported("'{}' is a sequence or is absent, but only tensors can be returned", info.name);
    }
    const ElementType& type =
        inferred.empty() ? asked.slots[asked.outputs[i]].type.element() : inferred[i].element;
    info.dtype = type.dtype;
    if (type.is_quantised()) info.quantisation = *type.quantisation;
    if (inferred.empty()) continue;
    info.shape = inferred[i].declared.shape;
    info.dimension_names = inferred[i].declared.dimension_names;
  }
}

Model add_outputs(const Model::Impl& model, const std::vector<std::string>& names) {
  ImportedModel source = model.source;
  const auto main = std::make_shared<Region>(*source.main);
  source.main = main;
  std::vector<std::string> added;
  for (const std::string& name : names) {
    const auto has_name = [&](const Port& port) { return port.info.name == name; };
    if (std::ranges::any_of(source.outputs, has_name)) continue;
    added.push_back(name);
    source.outputs.push_back({{name}});
  }
  for (const Slot slot : tensors_named(source, added)) main->outputs.push_back(slot);
  declare(source, model.outputs.size());
  return derived_model(model, std::move(source));
}

}  // namespace

Model Model::with_outputs(const std::vector<std::string>& names) const {
  if (names.empty()) return *this;
  return within(impl_->budget, [&] { return add_outputs(*runnable(*this).impl(), names); });
}

}  // namespace falconet
