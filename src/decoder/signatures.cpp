#include "decoder/signatures.hpp"

#include <algorithm>
#include <utility>

#include "runtime/api_call.hpp"
#include "runtime/model.hpp"

namespace falconet::decoder {
namespace {

/// Removes a port, and returns its slot.
Slot remove_port(const std::string& name, std::vector<Port>& ports, std::vector<Slot>& slots) {
  const auto port =
      std::ranges::find_if(ports, [&](const Port& it) { return it.info.name == name; });
  const auto position = slots.begin() + (port - ports.begin());
  const Slot slot = *position;
  slots.erase(position);
  ports.erase(port);
  return slot;
}

/// The region starts by taking the variables' values, and ends by giving them the new ones. They
/// are absent in between, so that nothing but the region's own operators holds the old values.
ImportedModel with_ties_as_variables(const TiedSignature& signature) {
  ImportedModel source = signature.model.impl()->source;
  const auto main = std::make_shared<Region>(*source.main);
  source.main = main;
  const size_t first = source.states.size();
  const size_t count = signature.ties.size();
  Operator read{.name = "read the caches", .kind = "READ_VARIABLE"};
  Operator assign{.name = "keep the caches", .kind = "ASSIGN_VARIABLE"};
  for (const auto& [input, output] : signature.ties) {
    source.states.push_back({.name = input});
    read.outputs.push_back(remove_port(input, source.inputs, main->inputs));
    assign.inputs.push_back(remove_port(output, source.outputs, main->outputs));
  }
  read.action = Translation([first, count](const Operands& operands) {
    Values caches;
    for (size_t i = 0; i < count; ++i) {
      caches.push_back(std::exchange(operands.states[first + i], {}));
    }
    return caches;
  });
  assign.action = Translation([first, count](const Operands& operands) {
    for (size_t i = 0; i < count; ++i) operands.states[first + i] = operands.inputs[i];
    return Values();
  });
  main->operators.insert(main->operators.begin(), std::move(read));
  main->operators.push_back(std::move(assign));
  return source;
}

void check_same_caches(const TiedSignature& first, const TiedSignature& other) {
  const auto is_same = [&](const auto& ours, const auto& theirs) {
    const TensorInfo& a = first.model.inputs()[first.model.input_index(ours.first)];
    const TensorInfo& b = other.model.inputs()[other.model.input_index(theirs.first)];
    return a.name == b.name && a.dtype == b.dtype && a.shape == b.shape &&
           a.quantisation == b.quantisation;
  };
  if (!std::ranges::equal(first.ties, other.ties, is_same)) {
    unsupported("the signatures '{}' and '{}' have different caches; export them with the same",
                first.model.signature(), other.model.signature());
  }
}

}  // namespace

Model signature_model(const Model& model, const std::string& name) {
  if (name == model.signature()) return model;
  return within(model.impl()->budget, [&] {
    const ImportedModel& file = model.impl()->source;
    ImportedModel source = file.import_signature(name);
    source.files = file.files;
    return derived_model(*model.impl(), std::move(source));
  });
}

std::string decode_signature(const Model& model) {
  return std::ranges::count(model.signatures(), "decode") > 0 ? "decode" : "";
}

std::vector<std::string> prefill_signatures(const Model& model) {
  constexpr std::string_view stem = "prefill";
  std::vector<std::string> names = model.signatures();
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with(stem) ||
           name.find_first_not_of("_0123456789", stem.size()) != std::string::npos;
  });
  return names;
}

Model with_shared_caches(const std::vector<TiedSignature>& signatures) {
  const Model& first = signatures[0].model;
  return within(first.impl()->budget, [&] {
    const auto sources = std::make_shared<std::map<std::string, ImportedModel>>();
    for (const TiedSignature& signature : signatures) {
      check_same_caches(signatures[0], signature);
      sources->emplace(signature.model.signature(), with_ties_as_variables(signature));
    }
    ImportedModel source = sources->at(first.signature());
    source.import_signature = [sources](const std::string& name) { return sources->at(name); };
    return derived_model(*first.impl(), std::move(source));
  });
}

}  // namespace falconet::decoder
