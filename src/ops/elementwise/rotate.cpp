#include "ops/elementwise/rotate.hpp"

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::string Rotate::attributes() const {
  return text("skipping {} and {} heads", heads_before, heads_after);
}

std::vector<Type> Rotate::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 3);
  Type type = inputs[0].type();
  const Type& angles = inputs[1].type();
  require(is_float(type.dtype) && type.rank() == 4 && type.shape[3] % 2 == 0 && heads_before >= 0 &&
              heads_after >= 0 && heads_before + heads_after <= type.shape[2],
          "{} can't be rotated, {}", type, attributes());
  type.shape[2] -= heads_before + heads_after;
  bool suits = angles == inputs[2].type() && angles.dtype == type.dtype && angles.rank() == 4 &&
               (angles.shape[3] == type.shape[3] || angles.shape[3] * 2 == type.shape[3]);
  for (int axis = 0; suits && axis < 3; ++axis) {
    const SymInt extent = angles.shape[axis];
    suits = extent.is_same(1) || extent == type.shape[axis] || extent == 1;
  }
  require(suits, "the cosines {} and sines {} don't suit {}", angles, inputs[2].type(), type);
  return {type};
}

Values Rotate::decompose(const Values& inputs) const {
  const Value x =
      slice(inputs[0], 2, {heads_before, inputs[0].dim(2) - heads_before - heads_after});
  const SymInt pairs = x.dim(3) / 2;
  const auto low = [&](Value whole) { return slice(whole, 3, {0, pairs}); };
  const auto high = [&](Value whole) { return slice(whole, 3, {whole.dim(3) - pairs, pairs}); };
  const Value a = low(x);
  const Value b = high(x);
  return {concat(
      {a * low(inputs[1]) - b * low(inputs[2]), b * high(inputs[1]) + a * high(inputs[2])}, 3)};
}

}  // namespace falconet::ops
