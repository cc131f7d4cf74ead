#include "ops/linear/held_weights.hpp"

#include "ops/elementwise/quantise.hpp"

namespace falconet::ops {

std::vector<Type> HeldWeights::result_types(const Values& inputs) const {
  require(inputs.size() == 1 && inputs[0].is_constant() && inputs[0].type().is_quantised(),
          "HeldWeights takes one quantised constant");
  return {Type(DType::float32, inputs[0].shape())};
}

Values HeldWeights::decompose(const Values& inputs) const { return {dequantise(inputs[0])}; }

Value dequantise_holding_weights(Value x) {
  const bool may_be_weights = x.is_constant() && x.type().is_quantised() && is_8_bit(x.dtype()) &&
                              x.rank() >= 2 && x.size() > 1;
  return may_be_weights ? x.graph().apply(HeldWeights{}, {x}) : dequantise(x);
}

}  // namespace falconet::ops
