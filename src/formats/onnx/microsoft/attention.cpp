// Attention, QAttention and MultiHeadAttention in the com.microsoft domain, which ONNX Runtime's
// BERT optimiser and quantiser write.

#include "formats/onnx/nn/attention_heads.hpp"
#include "formats/onnx/quantised/quantised.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Converts a padding mask to booleans that broadcast against the scores. The mask is one of:
///
///   [batch]                  the end of each sequence's keys
///   [2 * batch]              those ends, and then the starts
///   [batch, keys]            a flag for each key
///   [batch, queries, keys]   a flag for each query and key
Value allowed_keys(Value mask, SymInt batch, SymInt keys) {
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Value flags = map(Scalar::less, {scalar_like(mask, 0), mask});
    return mask.rank() == 2 ? unsqueeze(flags, {1, 2}) : unsqueeze(flags, {1});
  }
  if (mask.rank() != 1 || (mask.size() != batch && mask.size() != 2 * batch)) {
    unsupported("a mask of {} isn't supported for a batch of {}", mask.type(), batch);
  }
  const auto bounds = [&](SymInt first) {
    return reshape(slice(mask, 0, {first, batch}), {batch, 1, 1, 1});
  };
  const Value positions = iota(mask.graph(), keys, mask.dtype());
  const Value before_end = map(Scalar::less, {positions, bounds(0)});
  if (mask.size() == batch) return before_end;
  return map(Scalar::bit_and, {before_end, map(Scalar::less_equal, {bounds(batch), positions})});
}

/// Attention with a padding mask, a bias on the scores and, for `unidirectional`, a causal mask.
/// The keys and values have a cache's layout, and the first `past` of them come from the cache.
Value masked_attention(const LayerContext& layer, const Values& qkv, SymInt past, Value padding,
                       Value bias) {
  const Value q = widened(qkv[0]);
  const Value k = widened(qkv[1]);
  if (!padding) layer.ignore({"mask_filter_value"});
  Value mask = bias ? widened(bias) : bias;
  if (padding) {
    const Value allowed = allowed_keys(padding, q.dim(0), k.dim(2));
    mask = add_masks(mask, mask_from(allowed, layer.real("mask_filter_value", -10000), q.dtype()));
  }
  KeyLimits limits;
  if (layer.flag("unidirectional") && q.dim(1) > 1) {
    limits = {.causal = true, .offsets = layer.graph.shape_tensor({DType::int64, {1}}, {past})};
  }
  const float scale =
      layer.real("scale", 0) != 0 ? layer.real("scale") : default_attention_scale(q);
  return cast(merge_heads(attend(q, k, widened(qkv[2]), mask, scale, limits)), qkv[0].dtype());
}

/// The common part of Attention and QAttention, whose weights hold the Q, K and V projections side
/// by side. `project` multiplies the input by a range of their columns. Three GEMMs cost no more
/// than one, and their results need no splitting.
Values projected_attention(const LayerContext& layer, Value padding, Value cache, Value bias,
                           const std::function<Value(Range)>& project) {
  if (layer.flag("do_rotary") || layer.flag("past_present_share_buffer")) {
    unsupported("do_rotary and past_present_share_buffer aren't supported");
  }
  if (!layer.flag("do_rotary")) layer.ignore({"rotary_embedding_dim"});
  const SymInt columns = layer.input(1).dim(1);
  const SymShape widths = layer.integers("qkv_hidden_sizes", SymShape(3, columns / 3));
  require(
      widths.size() == 3 && checked_add(widths[0], checked_add(widths[1], widths[2])) == columns,
      "the widths {} don't suit the weights {}", widths, layer.input(1).type());
  Values qkv;
  int64_t start = 0;
  for (const int64_t width : widths) {
    qkv.push_back(split_heads(project({start, width}), layer.integer("num_heads")));
    start += width;
  }
  for (int i = 1; i < 3; ++i) {
    qkv[i] = append_to_cache(cache ? take(cache, 0, i - 1) : cache, qkv[i]);
  }
  const Value y = masked_attention(layer, qkv, cache ? cache.dim(3) : SymInt(0), padding, bias);
  if (!layer.wants_output(1)) return {y};
  return {y, stack({qkv[1], qkv[2]}, 0)};
}

/// Slices the last axis of weights, or of a per-column parameter. One that is a single number, or
/// absent, is returned as it is.
Value columns_of(Value x, Range columns) { return x && x.size() > 1 ? slice(x, -1, columns) : x; }

/// The inputs are x, the weights, their bias, mask_index, the past cache and attention_bias.
Values translate_attention(const LayerContext& layer) {
  return projected_attention(layer, layer.input(3), layer.input(4), layer.input(5),
                             [&](Range columns) {
                               return matmul(layer.input(0), columns_of(layer.input(1), columns),
                                             columns_of(layer.input(2), columns));
                             });
}

/// The inputs are x, the weights, their bias, the two scales, mask_index, the two zero points and
/// the past cache.
Values translate_q_attention(const LayerContext& layer) {
  return projected_attention(layer, layer.input(5), layer.input(8), {}, [&](Range columns) {
    const auto part = [&](size_t input) { return columns_of(layer.input(input), columns); };
    return scaled_integer_matmul({layer.input(0), layer.input(3), layer.input(6)},
                                 {part(1), part(4), part(7)}, part(2));
  });
}

/// The inputs are query, key, value, their bias, key_padding_mask, attention_bias, past_key and
/// past_value.
Values translate_multi_head_attention(const LayerContext& layer) {
  if (!layer.input(1) || !layer.input(2) || layer.input(8) || layer.input(9) ||
      layer.wants_output(3)) {
    unsupported("packed inputs, a shared cache buffer and the qk output aren't supported");
  }
  Values qkv;
  int64_t start = 0;
  for (size_t i = 0; i < 3; ++i) {
    // Keys and values of rank 4 are a cache, whose bias was added when it was made.
    if (i > 0 && layer.input(i).rank() == 4) {
      qkv.push_back(layer.input(i));
      continue;
    }
    const Value x = layer.input(3)
                        ? layer.input(i) + slice(layer.input(3), 0, {start, layer.input(i).dim(-1)})
                        : layer.input(i);
    const Value heads = split_heads(x, layer.integer("num_heads"));
    qkv.push_back(i > 0 ? append_to_cache(layer.input(5 + i), heads) : heads);
    start += x.dim(-1);
  }
  return {masked_attention(layer, qkv, layer.input(6) ? layer.input(6).dim(2) : SymInt(0),
                           layer.input(4), layer.input(5)),
          qkv[1], qkv[2]};
}

}  // namespace

OperatorTable microsoft_attention_operators() {
  return {
      {"Attention", translate_attention},
      {"MultiHeadAttention", translate_multi_head_attention},
      {"QAttention", translate_q_attention},
  };
}

}  // namespace falconet::onnx
