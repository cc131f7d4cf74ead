#pragma once

// Activations that a layer names in an option, such as TFLite's fused activations.

#include "ir/graph.hpp"

namespace falconet::ops {

/// `relu_n1_to_1` clamps to [-1, 1]. `sign_bit` gives 1 for a negative number, and 0 otherwise.
enum class Nonlinearity : std::uint8_t { none, relu, relu_n1_to_1, relu6, tanh, sigmoid, sign_bit };

/// Applies the activation. Those that only clamp also take integers and quantised values.
Value activate(Nonlinearity kind, Value x);

}  // namespace falconet::ops
