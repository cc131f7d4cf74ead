#include "ops/linear/fourier.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::string FFT::attributes() const { return inverse ? "inverse" : "forward"; }

std::vector<Type> FFT::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  const Type& x = inputs[0].type();
  require(is_float(x.dtype) && !is_16_bit_float(x.dtype) && x.rank() >= 2 && x.shape.back() == 2,
          "FFT needs float32 or float64 [..., n, 2], but has {}", x);
  return {x};
}

Value fft(Value x, int64_t axis, int64_t length, bool inverse) {
  const int along = normalise_axis(axis, x.rank());
  require(along < x.rank() - 1 && (x.dim(-1) == 1 || x.dim(-1) == 2) && length >= 0,
          "{} has no transform of length {} along axis {}", x.type(), length, axis);
  SymShape after(x.rank(), 0);
  after[along] = length - x.dim(along);
  after.back() = 2 - x.dim(-1);
  const Value signal = move_axis(pad(widened(x), SymShape(x.rank(), 0), after), along, -2);
  FFT op;
  op.inverse = inverse;
  return cast(move_axis(x.graph().apply(op, {signal}), -2, along), x.dtype());
}

}  // namespace falconet::ops
