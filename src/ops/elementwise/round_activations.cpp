#include "ops/elementwise/round_activations.hpp"

#include <cmath>

#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

/// `spacing - spacing` makes the step NaN if the group isn't finite.
Value step_for(Value spacing) {
  return clamp(spacing, RoundTo8Bits::least_step, HUGE_VAL) + (spacing - spacing);
}

Value units_of(Value x, Value step) { return map(Scalar::round, {x * (1 / step)}); }

Value round_rows(Value rows) {
  const Value lowest = clamp(reduce(Reduction::min, rows, {1}, true), -HUGE_VAL, 0);
  const Value highest = clamp(reduce(Reduction::max, rows, {1}, true), 0, HUGE_VAL);
  const Value step = step_for(highest * (1.0F / 255) - lowest * (1.0F / 255));
  return map(Scalar::min, {units_of(rows, step), units_of(lowest, step) + 255.0}) * step;
}

Value round_blocks(Value rows, int64_t block) {
  const int64_t length = rows.dim(1);
  const int64_t padded = round_up(length, block);
  const Value blocks =
      reshape(pad(rows, {0, 0}, {0, padded - length}), {rows.dim(0), padded / block, block});
  const Value largest = reduce(Reduction::max, map(Scalar::abs, {blocks}), {2}, true);
  const Value step = step_for(largest * (1.0F / 127));
  return slice(reshape(units_of(blocks, step) * step, {rows.dim(0), padded}), 1, {0, length});
}

}  // namespace

std::string RoundTo8Bits::attributes() const {
  return text("from axis {}{}", first_axis, block > 0 ? text(" in blocks of {}", block) : "");
}

std::vector<Type> RoundTo8Bits::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  require(inputs[0].dtype() == DType::float32 && first_axis >= 0 && first_axis < inputs[0].rank() &&
              block >= 0 && block <= max_elements,
          "{} can't be rounded to 8 bits {}", inputs[0].type(), attributes());
  return {inputs[0].type()};
}

Values RoundTo8Bits::decompose(const Values& inputs) const {
  const Value x = inputs[0];
  const Value rows = reshape(
      x, {element_count(x.shape(), 0, first_axis), element_count(x.shape(), first_axis, x.rank())});
  const Value rounded =
      block == 0 ? round_rows(rows) : round_blocks(rows, std::min<int64_t>(block, rows.dim(1)));
  return {reshape(rounded, x.shape())};
}

Value round_to_8_bits(Value x, int64_t first_axis, int64_t block) {
  if (x.dtype() != DType::float32 || x.is_constant() || x.rank() == 0) return x;
  RoundTo8Bits op;
  op.first_axis = normalise_axis(first_axis, x.rank());
  op.block = block;
  return x.graph().apply(op, {x});
}

}  // namespace falconet::ops
