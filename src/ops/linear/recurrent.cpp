#include "ops/linear/recurrent.hpp"

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::string Recurrent::attributes() const {
  return text("{} within {}{}{}", cell == Cell::lstm ? "lstm" : "gru", cell_bound,
              reverse ? " reverse" : "", rounds_state ? " rounding h" : "");
}

std::vector<Type> Recurrent::result_types(const Values& inputs) const {
  const bool lstm = cell == Cell::lstm;
  expect_inputs(*this, inputs, lstm ? 5 : 4, lstm ? 0 : 1);
  const Type& x = inputs[0].type();
  const Type& h = inputs[3].type();
  require(is_float(x.dtype) && x.rank() == 3 && h.rank() == 2,
          "a recurrent layer can't run on the gates {} and the state {}", x, h);
  const SymInt hidden = h.shape[1];
  const int64_t width = (lstm ? 4 : 3) * hidden;
  const auto expect = [&](Value value, const char* role, const SymShape& shape) {
    require(value.dtype() == x.dtype && value.shape() == shape,
            "a recurrent layer of {} units needs {} of {}{}, but has {}", hidden, role, x.dtype,
            shape, value.type());
  };
  expect(inputs[0], "gates", {x.shape[0], x.shape[1], width});
  expect(inputs[1], "weights", {width, hidden});
  if (inputs[2]) expect(inputs[2], "a bias", {width});
  expect(inputs[3], "a state", {x.shape[1], hidden});
  std::vector<Type> types{Type(x.dtype, {x.shape[0], x.shape[1], hidden}), h};
  if (lstm) {
    expect(inputs[4], "a cell state", h.shape);
    types.push_back(h);
  }
  return types;
}

Values Recurrent::decompose(const Values& inputs) const {
  Value h = inputs[3];
  Value c = optional_input(inputs, 4);
  const SymInt hidden = h.dim(1);
  const auto gate = [&](Value gates, int index) {
    return slice(gates, 1, {index * hidden, hidden});
  };
  MatMul by_weights;
  by_weights.transpose_b = true;

  Values steps = unstack(inputs[0], 0);
  for (size_t i = 0; i < steps.size(); ++i) {
    Value& step = steps[reverse ? steps.size() - 1 - i : i];
    const Value u =
        matmul(rounds_state ? round_to_8_bits(h, 1) : h, inputs[1], inputs[2], by_weights);
    if (cell == Cell::lstm) {
      const Value gates = step + u;
      c = sigmoid(gate(gates, 1)) * c + sigmoid(gate(gates, 0)) * tanh(gate(gates, 2));
      c = clamp(c, -cell_bound, cell_bound);
      h = sigmoid(gate(gates, 3)) * tanh(c);
    } else {
      const Value z = sigmoid(gate(step, 0) + gate(u, 0));
      const Value r = sigmoid(gate(step, 1) + gate(u, 1));
      h = (1 - z) * tanh(gate(step, 2) + r * gate(u, 2)) + z * h;
    }
    step = h;
  }
  const Value all =
      steps.empty() ? filled(h.graph(), result_types(inputs).front(), 0) : stack(steps, 0);
  return cell == Cell::lstm ? Values{all, h, c} : Values{all, h};
}

}  // namespace falconet::ops
