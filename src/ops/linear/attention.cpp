#include "ops/linear/attention.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

/// `lengths` or `offsets` as positions that broadcast against the scores, or absent.
Value per_batch_entry(const Values& inputs, size_t index, DType dtype) {
  const Value given = optional_input(inputs, index);
  if (!given) return {};
  const double bound = dtype == DType::int32 ? 0x1p30 : 0x1p62;
  return cast(clamp(unsqueeze(given, {1, 2, 3}), -bound, bound), dtype);
}

/// Which keys the causal limit and the lengths leave to each query, as booleans that broadcast
/// against the scores. It is absent if they leave all.
Value keys_in_sight(const Attention& op, const Values& inputs, Value lengths, SymInt keys,
                    DType dtype) {
  Graph& graph = inputs[0].graph();
  if ((!lengths && !op.causal) || keys == 0) return {};
  const Value positions = iota(graph, keys, dtype, 3, 4);
  if (!op.causal) return map(Scalar::less, {positions, lengths});

  const Value queries = iota(graph, inputs[0].dim(1), dtype, 2, 4);
  if (const Value offsets = per_batch_entry(inputs, Attention::offsets_input, dtype)) {
    const Value is_earlier = map(Scalar::less_equal, {positions - queries, offsets});
    if (!lengths) return is_earlier;
    return map(Scalar::bit_and, {is_earlier, map(Scalar::less, {positions, lengths})});
  }
  // The extents come from the Iotas, since a GPU has no kernel for a ShapeTensor.
  Value last_key = take(positions, 3, -1);
  if (lengths) last_key = map(Scalar::min, {last_key, lengths - 1.0});
  return map(Scalar::less_equal, {positions - queries, last_key - take(queries, 2, -1)});
}

}  // namespace

std::string Attention::attributes() const {
  return text("scale {}{}{}{}", scale, heads_first ? " heads first" : "", causal ? " causal" : "",
              zeroes_nan_weights ? " zeroing NaN weights" : "");
}

SymInt Attention::readable_keys(const Values& inputs) const {
  SymInt keys = inputs[1].dim(key_axis());
  for (const size_t index : {mask_input, hidden_input}) {
    const Value mask = optional_input(inputs, index);
    if (mask && mask.dim(3) < keys && mask.dim(3) != 1) keys = mask.dim(3);
  }
  return keys;
}

std::vector<Type> Attention::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 3, 4);
  const Type& q = inputs[0].type();
  const Type& k = inputs[1].type();
  const Type& v = inputs[2].type();
  const auto suits_queries = [&](const Type& x, SymInt depth) {
    return x == Type(k.dtype, {q.shape[0], k.shape[1], k.shape[2], depth});
  };
  const auto is_shared_evenly = [&](SymInt heads, SymInt kv_heads) {
    return heads == kv_heads || (kv_heads > 0 && heads % kv_heads == 0);
  };
  const bool is_narrower = q.dtype == DType::float32 && k.dtype == DType::float16;
  require(is_float(q.dtype) && (k.dtype == q.dtype || is_narrower) && q.rank() == 4 &&
              k.rank() == 4 && v.rank() == 4 && suits_queries(k, q.shape[3]) &&
              suits_queries(v, v.shape[3]) && is_shared_evenly(q.shape[2], k.shape[head_axis()]),
          "the queries {}, keys {} and values {} don't suit one another", q, k, v);
  const SymShape scores{q.shape[0], q.shape[2], q.shape[1], k.shape[key_axis()]};
  element_count(scores);  // Throws if there are too many.

  const Value lengths = optional_input(inputs, lengths_input);
  const Value offsets = optional_input(inputs, offsets_input);
  for (const Value& numbers : {lengths, offsets}) {
    if (!numbers) continue;
    require(numbers.dtype() == DType::int64 && numbers.rank() == 1 &&
                (numbers.dim(0) == q.shape[0] || numbers.dim(0) == 1),
            "the lengths or offsets {} must be int64, one in all or one for each of {} sequences",
            numbers.type(), q.shape[0]);
  }
  require(causal || !offsets, "only causal attention takes offsets");

  const auto expect_mask = [&](Value mask, DType dtype) {
    bool fits = mask.dtype() == dtype && mask.rank() == 4;
    for (int axis = 0; fits && axis < (lengths ? 3 : 4); ++axis) {
      const SymInt extent = mask.dim(axis);
      fits = extent.is_same(1) || extent == scores[axis] || extent == 1;
    }
    require(fits, "the mask {} doesn't suit scores of {}{}", mask.type(), q.dtype, scores);
  };
  const Value mask = optional_input(inputs, mask_input);
  const Value hidden = optional_input(inputs, hidden_input);
  if (mask || hidden) expect_mask(mask, q.dtype);
  if (hidden) expect_mask(hidden, DType::boolean);
  return {Type(q.dtype, {q.shape[0], q.shape[1], q.shape[2], v.shape[3]})};
}

Values Attention::decompose(const Values& inputs) const {
  const SymInt keys = readable_keys(inputs);
  const DType counting = position_dtype(keys + inputs[0].dim(1));
  const Value lengths = per_batch_entry(inputs, lengths_input, counting);
  const auto swap_heads = [](Value x) { return transpose(x, {0, 2, 1, 3}); };
  // Rows that don't exist become zeros, since a weight or gradient of 0 times NaN would be NaN.
  const auto existing_rows = [&](Value x) {
    x = widened(slice(x, key_axis(), {0, keys}));
    if (lengths) {
      const Value positions = iota(x.graph(), keys, counting, key_axis(), 4);
      x = select(map(Scalar::less, {positions, lengths}), x, scalar_like(x, 0));
    }
    return heads_first ? x : swap_heads(x);
  };
  const auto mask_at = [&](size_t index) {
    const Value mask = optional_input(inputs, index);
    return mask && lengths && mask.dim(3) > keys ? slice(mask, 3, {0, keys}) : mask;
  };

  const Value q = swap_heads(widened(inputs[0]) * std::min(scale, 1.0F));
  Value scores = grouped_matmul(q, existing_rows(inputs[1]), true) * std::max(scale, 1.0F);
  const Value zero = scalar_like(scores, 0);
  if (const Value hidden = mask_at(hidden_input)) scores = select(hidden, zero, scores);
  if (const Value mask = mask_at(mask_input)) scores = scores + widened(mask);
  const Value in_sight = keys_in_sight(*this, inputs, lengths, keys, counting);
  if (in_sight) scores = select(in_sight, scores, scalar_like(scores, -HUGE_VAL));
  Value weights = softmax(scores, -1);
  // The softmax of a query that sees no key is NaN.
  if (in_sight) weights = select(in_sight, weights, zero);
  if (zeroes_nan_weights) weights = select(map(Scalar::is_nan, {weights}), zero, weights);
  const Value y = grouped_matmul(weights, existing_rows(inputs[2]), false);
  return {cast(swap_heads(y), inputs[0].dtype())};
}

DType position_dtype(SymInt count) { return count < (1 << 30) ? DType::int32 : DType::int64; }

Value grouped_matmul(Value x, Value shared, bool transpose_shared) {
  MatMul op;
  op.transpose_b = transpose_shared;
  if (x.dim(1) == shared.dim(1)) return matmul(x, shared, {}, op);
  const SymInt rows = x.dim(1) / shared.dim(1) * x.dim(2);
  const Value y = matmul(reshape(x, {x.dim(0), shared.dim(1), rows, x.dim(3)}), shared, {}, op);
  return reshape(y, {x.dim(0), x.dim(1), x.dim(2), y.dim(3)});
}

}  // namespace falconet::ops
