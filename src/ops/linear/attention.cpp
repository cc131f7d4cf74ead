#include "ops/linear/attention.hpp"

#include <algorithm>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {

std::string Attention::attributes() const {
  return text("scale {}{}", scale, zeroes_nan_weights ? " zeroing NaN weights" : "");
}

std::vector<Type> Attention::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 3, 2);
  const Type& q = inputs[0].type();
  const Type& k = inputs[1].type();
  const Type& v = inputs[2].type();
  require(is_float(q.dtype) && q.rank() == 4 && k.rank() == 4 && v.rank() == 4 &&
              k == Type(q.dtype, {q.shape[0], k.shape[1], q.shape[2], q.shape[3]}) &&
              v == Type(q.dtype, {q.shape[0], k.shape[1], q.shape[2], v.shape[3]}),
          "the queries {}, keys {} and values {} don't suit one another", q, k, v);
  const SymShape scores{q.shape[0], q.shape[2], q.shape[1], k.shape[1]};
  element_count(scores);  // Throws if there are too many.
  const auto expect_mask = [&](Value mask, DType dtype) {
    require(mask.dtype() == dtype && mask.rank() == 4 &&
                broadcast_shapes(mask.shape(), scores) == scores,
            "the mask {} doesn't suit scores of {}{}", mask.type(), q.dtype, scores);
  };
  const Value mask = optional_input(inputs, 3);
  const Value hidden = optional_input(inputs, 4);
  if (mask || hidden) expect_mask(mask, q.dtype);
  if (hidden) expect_mask(hidden, DType::boolean);
  return {Type(q.dtype, {q.shape[0], q.shape[1], q.shape[2], v.shape[3]})};
}

Values Attention::decompose(const Values& inputs) const {
  const auto swap_heads = [](Value x) { return transpose(widened(x), {0, 2, 1, 3}); };
  const Value q = transpose(widened(inputs[0]) * std::min(scale, 1.0F), {0, 2, 1, 3});
  const Value k = swap_heads(inputs[1]);
  MatMul by_keys;
  by_keys.transpose_b = true;
  Value scores = matmul(q, k, {}, by_keys) * std::max(scale, 1.0F);
  const Value zero = scalar_like(scores, 0);
  if (const Value hidden = optional_input(inputs, 4)) scores = select(hidden, zero, scores);
  if (const Value mask = optional_input(inputs, 3)) scores = scores + widened(mask);
  Value weights = softmax(scores, -1);
  if (zeroes_nan_weights) weights = select(map(Scalar::is_nan, {weights}), zero, weights);
  return {cast(swap_heads(matmul(weights, swap_heads(inputs[2]))), inputs[0].dtype())};
}

}  // namespace falconet::ops
