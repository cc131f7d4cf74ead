// The default domain's Attention, LinearAttention and RotaryEmbedding.

#include <cmath>

#include "formats/onnx/nn/attention_heads.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// Converts an input to [batch, positions, heads, depth]. It is either [batch, heads, positions,
/// depth], or of rank 3, and then the attribute named `count` gives the number of heads.
Value heads_of(const LayerContext& layer, Value x, std::string_view count) {
  if (x.rank() == 4) layer.ignore({count});
  return x.rank() == 4 ? swap_heads(x) : split_heads(x, layer.integer(count));
}

/// The inverse of `heads_of`: gives a result the layout and the type of `input`.
Value in_layout_of(Value input, Value heads) {
  return cast(input.rank() == 4 ? swap_heads(heads) : merge_heads(heads), input.dtype());
}

/// Which keys each query of an Attention layer sees.
struct Visibility {
  /// attn_mask and the left edge of a sliding window, as numbers to add to the scores. It may be
  /// absent, or shorter than the keys.
  Value mask;
  /// nonpad_kv_seqlen, the end of a short mask, and the causal limit or the right edge of a window.
  /// Its Values broadcast against the scores, and it has offsets whenever it is causal.
  KeyLimits limits;
};

Visibility visibility_of(const LayerContext& layer, Value q, SymInt keys) {
  const auto number = [&](SymInt x) { return layer.graph.shape_tensor({DType::int64, {}}, {x}); };
  Value lengths;
  Value offsets = number(layer.input(4) ? layer.input(4).dim(2) : SymInt(0));
  if (layer.input(6)) {
    require(!layer.input(4), "it can't take both past keys and the lengths of a fixed cache");
    lengths = reshape(cast(layer.input(6), DType::int64), {q.dim(0), 1, 1, 1});
    offsets = lengths - number(q.dim(1));
  }
  Value mask = layer.input(3);
  if (mask) {
    const bool is_boolean = mask.dtype() == DType::boolean;
    mask = as_rank_4(is_boolean ? mask_from(mask, -HUGE_VAL, q.dtype()) : cast(mask, q.dtype()));
    require(mask.dim(3) <= keys, "the mask {} is longer than the {} keys", mask.type(), keys);
    // Keys beyond the mask's last extent are masked out, even if that is 1.
    if (mask.dim(3) < keys) {
      keys = mask.dim(3);
      lengths = lengths ? map(Scalar::min, {lengths, number(keys)}) : number(keys);
    }
  }
  const int64_t left = layer.integer("left_window_size", -1);
  const int64_t right = layer.flag("is_causal") ? 0 : layer.integer("right_window_size", -1);
  require(left >= -1 && right >= -1, "a window's size must be -1 or more");
  if (left >= 0) mask = add_masks(mask, band_mask(q, keys, offsets, left, -1));
  if (right < 0) return {mask, {lengths}};
  if (right > 0) offsets = offsets + number(std::min(right, max_elements));
  return {mask, {lengths, true, offsets}};
}

/// How many leading keys the limits leave to each query, or absent if there are no limits.
Value end_of_sight(const KeyLimits& limits, Value q) {
  if (!limits.causal) return limits.lengths;
  const Value end = iota(q.graph(), q.dim(1), DType::int64, 2, 4) + limits.offsets + 1.0;
  return limits.lengths ? map(Scalar::min, {end, limits.lengths}) : end;
}

/// Whether the mask, which must be present, hides every key that the limits leave to a query.
Value sees_no_key(const Visibility& visibility, Value q) {
  const Value mask = visibility.mask;
  const Value is_hidden = map(Scalar::equal, {mask, scalar_like(mask, -HUGE_VAL)});
  const Value positions = iota(q.graph(), mask.dim(3), position_dtype(mask.dim(3)), 3, 4);
  const Value none = extent_like(positions, mask.dim(3));
  const Value first_seen =
      reduce(Reduction::min, ops::select(is_hidden, none, positions), {3}, true);
  Value end = end_of_sight(visibility.limits, q);
  if (end) end = map(Scalar::min, {clamp(end, 0, HUGE_VAL), extent_like(end, mask.dim(3))});
  return map(Scalar::less_equal, {end ? cast(end, none.dtype()) : none, first_seen});
}

/// The mask and the limits as one mask over all the keys. It is absent if there are neither.
Value dense_mask(const Visibility& visibility, Value q, SymInt keys) {
  Value mask = visibility.mask;
  if (mask) mask = pad(mask, SymShape(4, 0), {0, 0, 0, keys - mask.dim(3)});
  const Value end = end_of_sight(visibility.limits, q);
  if (!end) return mask;
  const Value is_seen = map(Scalar::less, {iota(q.graph(), keys, DType::int64, 3, 4), end});
  return add_masks(mask, mask_from(is_seen, -HUGE_VAL, q.dtype()));
}

/// The four tensors among which `qk_matmul_output_mode` chooses: the scaled scores Q * K^T, those
/// after the soft cap, those after the mask too, and their softmax.
std::array<Value, 4> score_tensors(const LayerContext& layer, Value q, Value k, Value mask,
                                   float scale) {
  require(k.dim(1) > 0 && q.dim(2) % k.dim(1) == 0, "{} heads can't be shared among {}", k.dim(1),
          q.dim(2));
  const Value scores = grouped_matmul(swap_heads(q), k, true) * scale;
  const double cap = layer.real("softcap", 0);
  const Value capped = cap > 0 ? ops::tanh(scores / cap) * cap : scores;
  if (!mask) return {scores, capped, capped, softmax(capped, -1)};
  const Value masked = capped + broadcast(mask, scores.shape());
  const Value is_blind =
      map(Scalar::equal, {reduce(Reduction::max, mask, {3}, true), scalar_like(mask, -HUGE_VAL)});
  return {scores, capped, masked, ops::select(is_blind, scalar_like(q, 0), softmax(masked, -1))};
}

/// softmax(Q * K^T * scale + mask) * V. The inputs are Q, K, V, attn_mask, past_key, past_value and
/// nonpad_kv_seqlen. It becomes the fused Attention op, unless a soft cap or the fourth output
/// needs the scores themselves. A query that may see no key gives zeros, where a softmax would give
/// NaN.
Values translate_attention(const LayerContext& layer) {
  require(static_cast<bool>(layer.input(4)) == static_cast<bool>(layer.input(5)),
          "past keys and past values must come together");
  const auto present = [&](Value past, Value fresh) {
    if (fresh.rank() != 4) return append_to_cache(past, heads_of(layer, fresh, "kv_num_heads"));
    layer.ignore({"kv_num_heads"});
    return past ? concat({past, fresh}, 2) : fresh;
  };
  const Value keys = present(layer.input(4), layer.input(1));
  const Value values = present(layer.input(5), layer.input(2));
  const Value q = widened(heads_of(layer, layer.input(0), "q_num_heads"));
  const Value k = cast(keys, q.dtype());
  const Value v = cast(values, q.dtype());
  require(k.dim(1) == v.dim(1), "the keys {} and values {} have different numbers of heads",
          k.type(), v.type());
  const float scale = layer.real("scale", default_attention_scale(q));
  const Visibility visibility = visibility_of(layer, q, k.dim(2));
  layer.ignore({"softmax_precision"});  // The softmax is always in float32 or wider.
  if (layer.flag("is_causal")) layer.ignore({"right_window_size"});
  if (!layer.wants_output(3)) layer.ignore({"qk_matmul_output_mode"});

  Value y;
  Value qk_output;
  if (layer.wants_output(3) || layer.real("softcap", 0) > 0) {
    const std::array<Value, 4> scores =
        score_tensors(layer, q, k, dense_mask(visibility, q, k.dim(2)), scale);
    const int64_t mode = layer.integer("qk_matmul_output_mode", 0);
    require(mode >= 0 && mode < 4, "qk_matmul_output_mode is {}, but must be from 0 to 3", mode);
    qk_output = cast(scores[mode], layer.input(0).dtype());
    y = swap_heads(grouped_matmul(scores[3], v, false));
  } else {
    y = attend(q, k, v, visibility.mask, scale, visibility.limits);
    if (visibility.mask) {
      y = ops::select(swap_heads(sees_no_key(visibility, q)), scalar_like(q, 0), y);
    }
  }
  return {in_layout_of(layer.input(0), y), keys, values, qk_output};
}

/// Repeats each head consecutively until there are `heads`.
Value repeat_heads(Value x, int64_t heads) {
  if (x.dim(2) == heads) return x;
  require(x.dim(2) > 0 && heads % x.dim(2) == 0, "{} heads can't be shared among {}", x.dim(2),
          heads);
  return reshape(tile(x, {1, 1, 1, heads / x.dim(2)}), {x.dim(0), x.dim(1), heads, x.dim(3)});
}

/// Each head has a state S of [key depth, value depth], and the loop over tokens is unrolled:
///
///   S = S * exp(decay)               for the gated rules
///   u = v, or beta * (v - k * S)     the latter for the delta rules
///   S = S + outer(k, u)
///   y = scale * q * S
///
/// The inputs are q, k, v, the past state, decay and beta.
Values translate_linear_attention(const LayerContext& layer) {
  const auto [gated, delta] =
      layer.choice<std::pair<bool, bool>>("update_rule", {{"gated_delta", {true, true}},
                                                          {"linear", {false, false}},
                                                          {"gated", {true, false}},
                                                          {"delta", {false, true}}});
  layer.ignore({"chunk_size"});  // A hint for tuning.
  const int64_t key_heads = layer.integer("kv_num_heads");
  const int64_t heads =
      layer.integer("v_num_heads", 0) > 0 ? layer.integer("v_num_heads") : key_heads;
  const auto float_heads = [](Value x, int64_t count) { return split_heads(widened(x), count); };
  Value q = float_heads(layer.input(0), layer.integer("q_num_heads"));
  q = repeat_heads(q, std::max<SymInt>(q.dim(2), heads));
  const Value k = repeat_heads(float_heads(layer.input(1), key_heads), heads);
  const Value v = float_heads(layer.input(2), heads);
  require(q.dim(2) % heads == 0 && k.dim(1) == q.dim(1) && v.dim(1) == q.dim(1),
          "the queries {}, keys {} and values {} don't suit one another", q.type(), k.type(),
          v.type());
  const Value decay = gated ? map(Scalar::exp, {float_heads(layer.input(4), heads)}) : Value();
  const Value beta = delta ? float_heads(layer.input(5), layer.input(5).dim(2)) : Value();
  const Type type(q.dtype(), {q.dim(0), heads, k.dim(3), v.dim(3)});
  Value state = layer.input(3) ? reshape(cast(layer.input(3), q.dtype()), type.shape)
                               : filled(layer.graph, type, 0);

  // Each list starts with an empty part, which gives its shape when there are no tokens.
  Values outputs{filled(layer.graph, {q.dtype(), {q.dim(0), 0, q.dim(2), v.dim(3)}}, 0)};
  Values states{slice(unsqueeze(state, {1}), 1, {})};
  for (const Value& query : unstack(q, 1)) {
    const auto at_this_token = [&, time = std::ssize(outputs) - 1](Value x, int64_t new_axis) {
      return unsqueeze(take(x, 1, time), {new_axis});
    };
    if (gated) state = state * at_this_token(decay, 3);
    Value update = at_this_token(v, 2);
    if (delta) update = at_this_token(beta, 2) * (update - matmul(at_this_token(k, 2), state));
    state = state + at_this_token(k, 3) * update;
    const Value grouped_queries = reshape(query, {q.dim(0), heads, q.dim(2) / heads, q.dim(3)});
    outputs.push_back(reshape(matmul(grouped_queries, state), {q.dim(0), 1, q.dim(2), v.dim(3)}));
    states.push_back(unsqueeze(state, {1}));
  }
  const float scale =
      layer.real("scale", 0) != 0 ? layer.real("scale") : default_attention_scale(q);
  const DType state_dtype = (layer.input(3) ? layer.input(3) : layer.input(0)).dtype();
  return {in_layout_of(layer.input(0), concat(outputs, 1) * scale), cast(state, state_dtype),
          cast(concat(states, 1), state_dtype)};
}

/// The inputs are X, cos_cache, sin_cache and position_ids. Without position_ids, the caches
/// already have a row for each token.
Value translate_rotary_embedding(const LayerContext& layer) {
  const Value x = widened(heads_of(layer, layer.input(0), "num_heads"));
  const int64_t given = layer.integer("rotary_embedding_dim", 0);
  const SymInt width = given != 0 ? SymInt(given) : x.dim(3);
  require(width % 2 == 0 && width >= 0 && width <= x.dim(3),
          "{} elements can't be rotated in pairs within heads of {}", width, x.dim(3));
  const int64_t pairs = width / 2;
  const auto angles = [&](Value cache) {
    require(cache.dim(-1) == pairs, "the cache {} needs a last extent of {}", cache.type(), pairs);
    const Value rows = widened(layer.input(3) ? gather(cache, layer.input(3), 0) : cache);
    return unsqueeze(rows, {-2});
  };
  const Value cosine = angles(layer.input(1));
  return in_layout_of(layer.input(0),
                      rotate_pairs(x, cosine, angles(layer.input(2)), layer.flag("interleaved")));
}

}  // namespace

OperatorTable attention_operators() {
  return {
      {"Attention", translate_attention},
      {"LinearAttention", translate_linear_attention},
      {"RotaryEmbedding", translate_rotary_embedding},
  };
}

}  // namespace falconet::onnx
