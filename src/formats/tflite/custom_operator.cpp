#include "formats/tflite/custom_operator.hpp"

namespace falconet::tflite {

LayerTranslation parse_custom(const CustomOperator& definition, const std::string& name,
                              const Layer& layer) {
  require(!layer.outputs.empty(), "it has no outputs");
  const std::span options = layer.custom_options.span();
  Translation translation = definition({name,
                                        options_as_attributes(layer.custom_options),
                                        {options.begin(), options.end()},
                                        layer.outputs.size()});
  return [translation = std::move(translation), declared = layer.outputs](const Inputs& inputs) {
    Values operands = inputs.all();
    for (Value& operand : operands) {
      if (operand) operand = real_values(operand);
    }
    Values no_states;
    Values results = translation({inputs.graph(), operands, no_states});
    // The importer would convert any other type, and so hide the mistake.
    for (size_t i = 0; i < results.size(); ++i) {
      const DType given = results[i].dtype();
      if (is_float(given) && if_quantised(declared[i])) continue;
      check_declared_type(i, given, declared[i].dtype);
    }
    return results;
  };
}

}  // namespace falconet::tflite
