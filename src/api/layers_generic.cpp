// The Builder's layers that are named by a string: ONNX's operators, and custom ones.

#include "api/builder.hpp"
#include "base/parts.hpp"
#include "formats/custom_operators.hpp"
#include "formats/onnx_operator.hpp"
#include "ops/elementwise/quantise.hpp"

namespace falconet {
namespace {

/// A tensor may be a view of memory that the caller frees before a session plans.
AttributeMap with_own_tensors(AttributeMap attributes) {
  for (auto& [name, value] : attributes) {
    Tensor* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) continue;
    require(static_cast<bool>(*tensor), "the attribute '{}' is a tensor without storage", name);
    *tensor = tensor->clone();
  }
  return attributes;
}

Translation find_translation(const std::string& op_type, CustomLayer layer, int64_t opset) {
  // Falconet's own come first, so that a custom operator can wrap the one that it replaces.
  if constexpr (parts::onnx.is_built) {
    if (Translation own = onnx_translation(op_type, layer.attributes, layer.output_count, opset)) {
      return own;
    }
  }
  if (const CustomOperator custom = find_custom_operator(op_type)) return custom(std::move(layer));
  parts::onnx.require();
  unsupported("Falconet has no such operator. Check the spelling of operators, or {}",
              custom_operator_remedy);
}

/// ONNX's operators know nothing of a symbol's quantisation, so they get real numbers.
Translation on_real_numbers(Translation translation, std::vector<DType> dtypes) {
  return [translation = std::move(translation), dtypes = std::move(dtypes)](const Operands& given) {
    Values operands = given.inputs;
    for (Value& operand : operands) {
      if (operand) operand = ops::dequantise(operand);
    }
    Values results = translation({given.graph, operands, given.states});
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].is_sequence()) unsupported("it gives a sequence, but a symbol is a tensor");
      results[i] = ops::raw(results[i]);
      if (dtypes.empty()) continue;
      require(results[i].dtype() == dtypes[i], "its result {} is {}, but is declared as {}", i,
              results[i].dtype(), dtypes[i]);
    }
    return results;
  };
}

}  // namespace

std::vector<Symbol> Builder::add_many(const std::string& op_type, const std::vector<Symbol>& inputs,
                                      const AttributeMap& attributes, size_t outputs,
                                      const OperatorOptions& options) {
  std::vector<ElementType> declared;
  for (const DType dtype : options.dtypes) declared.push_back({dtype});
  return impl_->add_operator(op_type, options.name, inputs, declared, [&](const std::string& name) {
    require(outputs >= 1 && std::cmp_less_equal(outputs, limits().operators),
            "it can't have {} outputs", outputs);
    require(declared.empty() || declared.size() == outputs, "it has {} `dtypes` for {} outputs",
            declared.size(), outputs);
    CustomLayer layer{name, with_own_tensors(attributes), {}, outputs};
    return on_real_numbers(find_translation(op_type, std::move(layer), options.opset),
                           options.dtypes);
  });
}

Symbol Builder::add(const std::string& op_type, const std::vector<Symbol>& inputs,
                    const AttributeMap& attributes, const OperatorOptions& options) {
  return add_many(op_type, inputs, attributes, 1, options).front();
}

}  // namespace falconet
