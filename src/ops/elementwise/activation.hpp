#pragma once

// Activation functions of float tensors, built from Maps.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Unlike the rest, these two also take integers and quantised values, as `clamp` does.
Value relu(Value x);
Value relu6(Value x);

/// x * slope where x is negative, and x elsewhere. The slope broadcasts.
Value prelu(Value x, Value slope);
Value leaky_relu(Value x, double slope);
Value elu(Value x, double alpha);
Value sigmoid(Value x);
Value tanh(Value x);
/// clamp(x * alpha + beta, 0, 1)
Value hard_sigmoid(Value x, double alpha, double beta);
Value hard_swish(Value x);
Value softplus(Value x);
Value gelu(Value x, bool tanh_approximation);

}  // namespace falconet::ops
