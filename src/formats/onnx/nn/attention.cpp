// The default domain's Attention, LinearAttention and RotaryEmbedding.

#include <cmath>

#include "formats/onnx/nn/heads.hpp"
#include "formats/onnx/operators.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// These operators take [batch, heads, positions, depth] or, with a count of heads, rank 3.
Value heads_of(const Site& n, Value x, std::string_view count) {
  if (x.rank() == 4) n.ignore({count});
  return x.rank() == 4 ? swap_heads(x) : split_heads(x, n.integer(count));
}

Value in_layout_of(Value input, Value heads) {
  return cast(input.rank() == 4 ? swap_heads(heads) : merge_heads(heads), input.dtype());
}

/// The mask input as numbers to add. Keys beyond its end are left out.
Value given_mask(Value mask, Value k) {
  if (!mask) return mask;
  const bool boolean = mask.dtype() == DType::boolean;
  const Value added =
      as_rank_4(boolean ? mask_from(mask, -HUGE_VAL, k.dtype()) : cast(mask, k.dtype()));
  require(added.dim(3) <= k.dim(1), "the mask {} is longer than the {} keys", mask.type(),
          k.dim(1));
  return pad(added, Shape(4, 0), {0, 0, 0, k.dim(1) - added.dim(3)}, PadMode::constant,
             scalar_like(added, -HUGE_VAL));
}

Value mask_of(const Site& n, Value q, Value k) {
  Value mask = given_mask(n[3], k);
  Value offset = n.graph.integers({n[4] ? n[4].dim(2) : 0}, {DType::int64, {}});
  if (n[6]) {
    require(!n[4], "it can't take both past keys and the lengths of a fixed cache");
    const Value lengths = reshape(cast(n[6], DType::int64), {q.dim(0), 1, 1, 1});
    const Value used = map(Scalar::less, {iota(n.graph, k.dim(1), DType::int64), lengths});
    mask = both_masks(mask, mask_from(used, -HUGE_VAL, q.dtype()));
    offset = lengths - static_cast<double>(q.dim(1));
  }
  const int64_t left = n.integer("left_window_size", -1);
  const int64_t right = n.flag("is_causal") ? 0 : n.integer("right_window_size", -1);
  require(left >= -1 && right >= -1, "a window's size must be -1 or more");
  if (left >= 0 || right >= 0) mask = both_masks(mask, band_mask(q, k, offset, left, right));
  return mask;
}

/// The scores as they are, capped and masked, and then the weights made of them.
std::array<Value, 4> stages_of(const Site& n, Value q, Value k, Value mask, float scale) {
  MatMul by_keys;
  by_keys.transpose_b = true;
  const Value scores = matmul(swap_heads(q), swap_heads(k), {}, by_keys) * scale;
  const double cap = n.real("softcap", 0);
  const Value capped = cap > 0 ? ops::tanh(scores / cap) * cap : scores;
  const Value masked = mask ? capped + broadcast(mask, scores.shape()) : capped;
  return {scores, capped, masked, softmax(masked, -1)};
}

Values attention(const Site& n) {
  require(static_cast<bool>(n[4]) == static_cast<bool>(n[5]),
          "past keys and past values must come together");
  const Value keys = after_cache(n[4], heads_of(n, n[1], "kv_num_heads"));
  const Value values = after_cache(n[5], heads_of(n, n[2], "kv_num_heads"));
  const Value q = widened(heads_of(n, n[0], "q_num_heads"));
  const Value k = repeat_heads(cast(keys, q.dtype()), q.dim(2));
  const Value v = repeat_heads(cast(values, q.dtype()), q.dim(2));
  const float scale = n.real("scale", usual_scale(q));
  const Value mask = mask_of(n, q, k);
  n.ignore({"softmax_precision"});  // The softmax is always in float32 or wider.
  if (n.flag("is_causal")) n.ignore({"right_window_size"});
  if (!n.wants(3)) n.ignore({"qk_matmul_output_mode"});

  // A query that may see no key gives zeros, where a softmax would give NaN.
  Value blind;
  if (n[3] || n[6] || n.integer("left_window_size", -1) >= 0) {
    blind =
        map(Scalar::equal, {reduce(Reduction::max, mask, {3}, true), scalar_like(mask, -HUGE_VAL)});
  }
  Value y;
  Value shown;
  if (n.wants(3) || n.real("softcap", 0) > 0) {
    std::array<Value, 4> stages = stages_of(n, q, k, mask, scale);
    if (blind) stages[3] = ops::select(blind, scalar_like(q, 0), stages[3]);
    const int64_t mode = n.integer("qk_matmul_output_mode", 0);
    require(mode >= 0 && mode < 4, "qk_matmul_output_mode is {}, but must be from 0 to 3", mode);
    shown = cast(stages[mode], n[0].dtype());
    y = swap_heads(matmul(stages[3], swap_heads(v)));
  } else {
    y = attend(q, k, v, mask, scale);
    if (blind) y = ops::select(swap_heads(blind), scalar_like(q, 0), y);
  }
  return {in_layout_of(n[0], y), swap_heads(keys), swap_heads(values), shown};
}

/// For each head, a state [key depth, value depth] that each step decays, adds to and reads.
Values linear_attention(const Site& n) {
  const auto [gated, delta] =
      n.choice<std::pair<bool, bool>>("update_rule", {{"gated_delta", {true, true}},
                                                      {"linear", {false, false}},
                                                      {"gated", {true, false}},
                                                      {"delta", {false, true}}});
  n.ignore({"chunk_size"});  // A hint for tuning.
  const int64_t key_heads = n.integer("kv_num_heads");
  const int64_t heads = n.integer("v_num_heads", 0) > 0 ? n.integer("v_num_heads") : key_heads;
  const auto wide = [](Value x, int64_t count) { return split_heads(widened(x), count); };
  Value q = wide(n[0], n.integer("q_num_heads"));
  q = repeat_heads(q, std::max(q.dim(2), heads));
  const Value k = repeat_heads(wide(n[1], key_heads), heads);
  const Value v = wide(n[2], heads);
  require(q.dim(2) % heads == 0 && k.dim(1) == q.dim(1) && v.dim(1) == q.dim(1),
          "the queries {}, keys {} and values {} don't suit one another", q.type(), k.type(),
          v.type());
  const Value decay = gated ? map(Scalar::exp, {wide(n[4], heads)}) : Value();
  const Value rate = delta ? wide(n[5], n[5].dim(2)) : Value();
  const Type type(q.dtype(), {q.dim(0), heads, k.dim(3), v.dim(3)});
  Value state = n[3] ? reshape(cast(n[3], q.dtype()), type.shape) : filled(n.graph, type, 0);

  // Each list starts with an empty part, which gives its shape after no steps.
  Values outputs{filled(n.graph, {q.dtype(), {q.dim(0), 0, q.dim(2), v.dim(3)}}, 0)};
  Values states{slice(unsqueeze(state, {1}), 1, {})};
  for (const Value& query : unstack(q, 1)) {
    const auto now = [&, time = std::ssize(outputs) - 1](Value x, int64_t new_axis) {
      return unsqueeze(take(x, 1, time), {new_axis});
    };
    if (gated) state = state * now(decay, 3);
    Value update = now(v, 2);
    if (delta) update = now(rate, 2) * (update - matmul(now(k, 2), state));
    state = state + now(k, 3) * update;
    const Value readers = reshape(query, {q.dim(0), heads, q.dim(2) / heads, q.dim(3)});
    outputs.push_back(reshape(matmul(readers, state), {q.dim(0), 1, q.dim(2), v.dim(3)}));
    states.push_back(unsqueeze(state, {1}));
  }
  const float scale = n.real("scale", 0) != 0 ? n.real("scale") : usual_scale(q);
  const DType kept = (n[3] ? n[3] : n[0]).dtype();
  return {in_layout_of(n[0], concat(outputs, 1) * scale), cast(state, kept),
          cast(concat(states, 1), kept)};
}

Value rotary_embedding(const Site& n) {
  const Value x = widened(heads_of(n, n[0], "num_heads"));
  const int64_t given = n.integer("rotary_embedding_dim", 0);
  const int64_t width = given != 0 ? given : x.dim(3);
  require(width % 2 == 0 && width >= 0 && width <= x.dim(3),
          "{} elements can't be rotated in pairs within heads of {}", width, x.dim(3));
  const int64_t pairs = width / 2;
  const auto angles = [&](Value cache) {
    require(cache.dim(-1) == pairs, "the cache {} needs a last extent of {}", cache.type(), pairs);
    const Value rows = widened(n[3] ? gather(cache, n[3], 0) : cache);
    return unsqueeze(rows, {-2});
  };
  const Value cosine = angles(n[1]);
  return in_layout_of(n[0], rotate_pairs(x, cosine, angles(n[2]), n.flag("interleaved")));
}

}  // namespace

Rules attention_rules() {
  return {
      {"Attention", attention},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace falconet::onnx
