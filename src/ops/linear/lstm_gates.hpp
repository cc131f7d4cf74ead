#pragma once

// Assembles an LSTM from a file that stores each gate's parameters apart.

#include "ops/linear/lstm.hpp"

namespace falconet::ops {

/// The gates are in the order input, forget, cell, output. A parameter that the LSTM lacks is
/// absent, and so are all of the input gate's if the gates are coupled.
struct LstmGates {
  Values input = Values(4);
  Values recurrent = Values(4);
  /// The cell gate has none.
  Values peephole = Values(3);
  Values bias = Values(4);
  Values layer_norm = Values(4);
  Value projection;
  Value projection_bias;
};

/// Sets `coupled_gates` and the parameters of an LSTM whose input has the type `x`. The scales of
/// integer biases follow from that and from `lstm.unprojected`, as in TensorFlow Lite and NNAPI.
void set_parameters(Lstm& lstm, const LstmGates& gates, const ElementType& x);

/// Concatenates the gates' parameters, and skips absent ones. 8-bit matrices stay quantised, with a
/// scale for each row, and anything else becomes float.
Value stack_gates(Values gates);

/// Converts a bias to floats. The scale of an integer bias is `unit`, whatever the file says.
Value real_bias(Value bias, double unit);
/// The same, where the unit is x's scale times that of each row of the weights.
Value real_bias(Value bias, const ElementType& x, Value weights);

}  // namespace falconet::ops
