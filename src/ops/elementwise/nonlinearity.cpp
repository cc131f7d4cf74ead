#include "ops/elementwise/nonlinearity.hpp"

#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::ops {

Value activate(Nonlinearity kind, Value x) {
  switch (kind) {
    case Nonlinearity::none: break;
    case Nonlinearity::relu: return relu(x);
    case Nonlinearity::relu_n1_to_1: return clamp(x, -1, 1);
    case Nonlinearity::relu6: return relu6(x);
    case Nonlinearity::tanh: return tanh(x);
    case Nonlinearity::sigmoid: return sigmoid(x);
    case Nonlinearity::sign_bit: return cast(map(Scalar::less, {x, scalar_like(x, 0)}), x.dtype());
  }
  return x;
}

}  // namespace falconet::ops
