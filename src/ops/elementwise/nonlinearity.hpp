#pragma once

#include "ir/graph.hpp"

namespace falconet::ops {

/// An activation that is an option of a layer. `sign_bit` is 1 for a negative number, and else 0.
enum class Nonlinearity : std::uint8_t { none, relu, relu_n1_to_1, relu6, tanh, sigmoid, sign_bit };

/// Those that only clamp also take integers and quantised values.
Value activate(Nonlinearity kind, Value x);

}  // namespace falconet::ops
