#include "ops/linear/lstm_gates.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::ops {

Value real_bias(Value bias, double unit) {
  if (!bias || is_float(bias.dtype())) return bias;
  return cast(raw(bias), DType::float32) * unit;
}

Value real_bias(Value bias, const ElementType& x, Value weights) {
  if (!bias || is_float(bias.dtype())) return bias;
  std::vector<double> units = table_of<double>(weights.dim(0));
  const bool by_row = weights.type().is_per_axis() && weights.type().quantisation->axis == 0;
  for (int64_t i = 0; i < std::ssize(units); ++i) units[i] = weights.type().scale(by_row ? i : 0);
  return real_bias(bias, x.scale()) * bias.graph().reals(units, {DType::float32, {weights.dim(0)}});
}

Value stack_gates(Values gates) {
  std::erase(gates, Value());
  if (gates.empty()) return {};
  const auto stays = [&](Value gate) {
    return gate.rank() == 2 && is_8_bit(gate.dtype()) && gate.dtype() == gates[0].dtype() &&
           gate.type().is_quantised() && !gate.type().is_per_axis();
  };
  if (!std::ranges::all_of(gates, stays)) {
    for (Value& gate : gates) gate = widened(dequantise(gate));
    return concat(gates, 0);
  }
  Quantisation rows;
  for (Value& gate : gates) {
    check_room(8 * static_cast<double>(std::ssize(rows.scales) + gate.dim(0)));
    rows.scales.insert(rows.scales.end(), gate.dim(0), gate.type().scale());
    rows.zero_points.insert(rows.zero_points.end(), gate.dim(0), gate.type().zero_point());
    gate = raw(gate);
  }
  return marked(concat(gates, 0), share(std::move(rows)));
}

void set_parameters(Lstm& lstm, const LstmGates& gates, const ElementType& x) {
  lstm.coupled_gates = !gates.input[0];
  Values biases;
  for (size_t gate = lstm.coupled_gates ? 1 : 0; gate < 4; ++gate) {
    require(gates.input[gate] && gates.recurrent[gate], "the weights of its gate {} are missing",
            gate);
    // With layer normalisation, the bias's scale is the coefficients' scale times 2^-10.
    const Value norm = gates.layer_norm[gate];
    biases.push_back(norm ? real_bias(gates.bias[gate], norm.type().scale() * 0x1p-10)
                          : real_bias(gates.bias[gate], x, gates.input[gate]));
  }
  lstm.input = stack_gates(gates.input);
  lstm.recurrent = stack_gates(gates.recurrent);
  lstm.bias = stack_gates(biases);
  lstm.peephole = stack_gates(gates.peephole);
  lstm.layer_norm = stack_gates(gates.layer_norm);
  lstm.projection = gates.projection;
  if (lstm.projection) {
    lstm.projection_bias =
        real_bias(gates.projection_bias, lstm.unprojected.value_or(ElementType()), lstm.projection);
  }
}

}  // namespace falconet::ops
