// Model::with_outputs: a copy of a model that also returns some of its intermediate tensors.

#include <algorithm>

#include "runtime/api_call.hpp"
#include "runtime/model.hpp"
#include "runtime/names.hpp"
#include "runtime/ports.hpp"
#include "runtime/whole_stage.hpp"

namespace falconet {
namespace {

/// The types of the region's outputs, or none if only a run can tell.
std::vector<ValueType> output_types_of(const ImportedModel& source, const Region& region) {
  // Any extent gives the same element types, but an image of one pixel suits few networks.
  for (const int64_t open_extent : {1, 64}) {
    try {
      const std::optional<Stage> stage = whole_stage(source, region, {}, open_extent);
      std::vector<ValueType> value_types;
      for (size_t i = 0; stage && i < region.outputs.size(); ++i) {
        value_types.push_back(*stage->terminator.results[i].value_type);
      }
      return value_types;
    } catch (const Error&) {
      continue;  // A run says what is wrong, if it isn't the guess.
    }
  }
  return {};
}

/// Declares the ports from `first` on. ONNX files needn't give the types of intermediate tensors.
void declare(ImportedModel& source, size_t first) {
  Region asked = *source.main;
  asked.outputs.erase(asked.outputs.begin(), asked.outputs.begin() + static_cast<int64_t>(first));
  const std::vector<ValueType> value_types = output_types_of(source, asked);
  const bool has_shapes =
      !value_types.empty() && std::ranges::all_of(source.inputs, is_fixed, &Port::info);
  for (size_t i = 0; i < asked.outputs.size(); ++i) {
    TensorInfo& info = source.outputs[first + i].info;
    if (!value_types.empty() && value_types[i].kind != ValueType::Kind::tensor) {
      unsupported("'{}' is a sequence or is absent, but only tensors can be returned", info.name);
    }
    const Type& type =
        value_types.empty() ? asked.slots[asked.outputs[i]].type : value_types[i].type;
    info.dtype = type.dtype;
    if (type.is_quantised()) info.quantisation = *type.quantisation;
    if (has_shapes) info.shape = type.shape;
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
  Model result = make_model(std::move(source));
  result.impl()->metadata = model.metadata;
  result.impl()->metadata_fault = model.metadata_fault;
  result.impl()->notices = model.notices;
  return result;
}

}  // namespace

Model Model::with_outputs(const std::vector<std::string>& names) const {
  if (names.empty()) return *this;
  return within(impl_->budget, [&] { return add_outputs(*runnable(*this).impl(), names); });
}

}  // namespace falconet
