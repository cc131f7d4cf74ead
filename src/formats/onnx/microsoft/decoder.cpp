// GroupQueryAttention and RotaryEmbedding in the com.microsoft domain, as onnxruntime-genai's
// builder writes them for decoder models. Sequence lengths and positions stay tensors, rather than
// being read while planning, so that one plan serves all of their values.

#include <cmath>

#include "formats/onnx/nn/attention_heads.hpp"
#include "formats/onnx/operators.hpp"
#include "formats/onnx/tensor/crop_or_pad.hpp"
#include "ir/shape_tensor.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/in_place.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/reduction/normalisation.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The positions of GroupQueryAttention's inputs.
enum Input : std::uint8_t {
  query,
  key,
  value,
  past_key,
  past_value,
  seqlens_k,
  total_sequence_length,
  cos_cache,
  sin_cache,
  position_ids,
  attention_bias,
  head_sink,
  k_scale,
  v_scale,
  q_norm_weight,
  k_norm_weight,
  query_seqlens,
};

Value is_less(Value a, Value b) { return map(Scalar::less, {a, b}); }
Value lesser(Value a, Value b) { return map(Scalar::min, {a, b}); }
Value is_within(Value x, Value begin, Value end) {
  return map(Scalar::bit_and, {map(Scalar::less_equal, {begin, x}), is_less(x, end)});
}

/// Prepares indices into `extent` rows. Gather would count a negative one from the end, so it is
/// moved out of range, where Gather stops the run with an error.
Value never_negative(Value indices, SymInt extent) {
  return ops::select(is_less(indices, scalar_like(indices, 0)),
                     indices - extent_like(indices, extent), indices);
}

/// Returns `x` as int64, and makes the run fail unless it lies in [0, end). The IR has no
/// assertion, so this borrows Gather's bounds check.
Value checked_below(Value x, SymInt end) {
  return gather(iota(x.graph(), end, DType::int64), never_negative(cast(x, DType::int64), end), 0);
}

/// Applies rotary embedding, with the rows of the cosine and sine tables that `positions` selects.
/// Those are [batch or 1, tokens].
Value rotate_at(Value x, Value positions, Value cosines, Value sines, bool interleaved) {
  require(cosines.rank() == 2 && sines.shape() == cosines.shape(),
          "the cosines {} and sines {} must be matrices of one shape", cosines.type(),
          sines.type());
  require(positions.rank() == 2 && positions.dim(1) == x.dim(1) &&
              (positions.dim(0) == 1 || positions.dim(0) == x.dim(0)),
          "the positions {} don't suit a batch of {} with {} tokens", positions.type(), x.dim(0),
          x.dim(1));
  const Value rows = never_negative(unsqueeze(positions, {2}), cosines.dim(0));
  const Value cosine = widened(gather(cosines, rows, 0));
  return rotate_pairs(x, cosine, widened(gather(sines, rows, 0)), interleaved);
}

/// The inputs are x, position_ids, cos_cache and sin_cache. A single position is that of the first
/// token, and the other tokens count on from it.
Value translate_rotary_embedding(const LayerContext& layer) {
  if (layer.real("scale", 1) != 1) unsupported("a 'scale' other than 1 isn't supported");
  layer.flag(
      "is_packed_batching");  // It only lifts a check that the tables are as long as the input.
  const SymInt width = 2 * layer.input(2).dim(-1);
  const int64_t stated_width = layer.integer("rotary_embedding_dim", 0);
  require(width > 0 && (stated_width == 0 || stated_width == width),
          "the cosines {} don't suit a rotary_embedding_dim of {}", layer.input(2).type(),
          stated_width);
  const int64_t stated_heads = layer.integer("num_heads", 0);
  const bool has_heads = layer.input(0).rank() == 4;
  const SymInt heads = stated_width == 0 ? layer.input(0).dim(-1) / width : SymInt(stated_heads);
  const Value x =
      widened(has_heads ? swap_heads(layer.input(0)) : split_heads(layer.input(0), heads));

  Value positions = cast(layer.input(1), DType::int64);
  if (positions.rank() < 2 && positions.size() == 1) {
    positions = positions + iota(layer.graph, x.dim(1), DType::int64, 1, 2);
  }
  const Value y =
      rotate_at(x, positions, layer.input(2), layer.input(3), layer.flag("interleaved"));
  return cast(has_heads ? swap_heads(y) : merge_heads(y), layer.input(0).dtype());
}

/// Queries, new keys and new values, each as [batch, tokens, heads, depth] in at least float32.
struct Projections {
  Value q;
  Value k;
  Value v;
};

Projections projections_of(const LayerContext& layer) {
  const int64_t heads = layer.integer("num_heads");
  const int64_t kv_heads = layer.integer("kv_num_heads");
  require(kv_heads > 0 && heads > 0 && heads <= max_elements && heads % kv_heads == 0,
          "{} heads of queries can't share {} of keys", heads, kv_heads);
  require(is_float(layer.input(query).dtype()), "the queries must be floats");
  if (!layer.input(key) && !layer.input(value)) {
    const Value packed = split_heads(widened(layer.input(query)), heads + 2 * kv_heads);
    const Values parts = split(packed, 2, {heads, kv_heads, kv_heads});
    return {parts[0], parts[1], parts[2]};
  }
  const Value q = split_heads(widened(layer.input(query)), heads);
  const Value k = split_heads(widened(layer.input(key)), kv_heads);
  require(k.dim(0) == q.dim(0) && k.dim(3) == q.dim(3) &&
              layer.input(value).type() == layer.input(key).type(),
          "the queries, keys and values don't suit one another");
  // A layer that reads another layer's cache has no keys of its own.
  if (k.dim(1) != q.dim(1) && k.dim(1) != 0) {
    unsupported("{} new keys for {} queries aren't supported", k.dim(1), q.dim(1));
  }
  return {q, k, split_heads(widened(layer.input(value)), kv_heads)};
}

/// Where this run's tokens and the caches' rows lie in each sequence. A position counts from the
/// start of its sequence, and each Value is int64 [batch, 1].
struct Positions {
  Positions(const LayerContext& layer, const Projections& projections);

  /// How many keys a query sees, including its own, or -1 for all up to its own.
  int64_t window;
  /// The rows of the present cache, and how many rows attention has to read.
  SymInt capacity;
  SymInt key_count;
  /// The position of the first query, the position after the last cached key, and the position
  /// after the last token that isn't padding.
  Value first_query;
  Value past_end;
  Value end;
  /// The positions that the first rows of the past and present caches hold. They are 0 unless the
  /// cache is a sliding window.
  Value past_start;
  Value present_start;
  /// The present cache holds zeros from here on.
  Value present_end;
  /// Whether the present cache has all the rows of the past one, and then one for each new key.
  bool grows = false;
  /// Whether the present cache is the past one, with the new keys written into it.
  bool has_fixed_size = false;
};

Positions::Positions(const LayerContext& layer, const Projections& projections)
    : window(std::min(layer.integer("local_window_size", -1), max_elements)),
      capacity(layer.input(past_key) ? layer.input(past_key).dim(2) : SymInt(0)) {
  require(window == -1 || window > 0, "local_window_size is {}, but must be positive or -1",
          window);
  require(window < 0 || layer.flag("causal", true), "a local window needs causal attention");
  const SymInt batch = projections.q.dim(0);
  const SymInt tokens = projections.q.dim(1);
  const SymInt new_keys = projections.k.dim(1);
  const SymInt past_capacity = capacity;
  const auto per_entry = [&](Value lengths) {
    require(lengths.size() == batch, "{} isn't a length for each of {} batch entries",
            lengths.type(), batch);
    return reshape(lengths, {batch, 1});
  };
  const Value total = cast(layer.input(total_sequence_length), DType::int64);
  const bool evicts = layer.flag("sliding_window_cache");
  if (evicts) {
    require(window > 0 && window <= capacity && new_keys == tokens,
            "a sliding cache needs new keys, and room for a positive local_window_size");
    key_count = capacity + tokens;
    const Value last = cast(per_entry(layer.input(seqlens_k)), DType::int64);
    end = last + checked_below(clamp(last, -HUGE_VAL, 0), 1) + 1.0;
  } else {
    // A cache of full size is at least as long as any total, so one plan serves every step with it.
    capacity = map(Scalar::max, {total, extent_like(total, capacity)}).sym_integer();
    key_count = sym_words_of(total) ? total.sym_integer() : capacity;
    require(key_count > 0, "total_sequence_length is {}, but must be positive", key_count);
    end = checked_below(per_entry(layer.input(seqlens_k)), key_count) + 1.0;
  }

  first_query = layer.input(query_seqlens)
                    ? end - checked_below(per_entry(layer.input(query_seqlens)), tokens + 1)
                    : clamp(end - extent_like(end, tokens), 0, HUGE_VAL);
  past_end = new_keys == 0 ? end : first_query;
  past_start = present_start = filled(layer.graph, end.type(), 0);
  if (evicts) {
    // When a sliding cache is full, it evicts all the rows before the window at once.
    const Value dropped = extent_like(end, capacity - window + 1);
    const auto start_for = [&](Value length) {
      return clamp(length - static_cast<double>(window), 0, HUGE_VAL) / dropped * dropped;
    };
    past_start = start_for(past_end);
    present_start = start_for(end);
  }
  past_end = past_start + checked_below(past_end - past_start, past_capacity + 1);
  const bool only_adds =
      !evicts && !layer.input(query_seqlens) && past_capacity > 0 && new_keys > 0;
  grows = only_adds && capacity == past_capacity + new_keys;
  has_fixed_size = only_adds && capacity == past_capacity && new_keys <= capacity;
  // ONNX Runtime stores the padding of a prompt too.
  present_end = evicts || layer.input(query_seqlens) ? end : past_end + extent_like(end, new_keys);
}

/// The positions [batch, tokens] at which rotary embedding rotates this run's tokens.
Value rotary_positions(const LayerContext& layer, const Positions& at, SymInt tokens) {
  const Value offsets = iota(layer.graph, tokens, DType::int64, 1, 2);
  if (!layer.input(position_ids)) {
    // Padding may run past the end of the tables, whereas a real token that does so is an error.
    const Value own = at.first_query + offsets;
    const Value last_row = extent_like(own, layer.input(cos_cache).dim(0) - 1);
    return ops::select(is_less(own, at.end), own, lesser(own, last_row));
  }
  const Value given = cast(layer.input(position_ids), DType::int64);
  require(given.rank() == 2, "position_ids must be [batch, tokens], not {}", given.shape());
  const Value listed = slice(given, 1, {0, tokens});
  if (layer.input(query_seqlens)) return listed;
  // For a prompt with nothing cached, only the first of position_ids counts, and the rest follow
  // it.
  const Value total = reshape(layer.input(total_sequence_length), {});
  return ops::select(map(Scalar::equal, {total, extent_like(total, tokens)}),
                     take(take(given, 0, 0), 0, 0) + offsets, listed);
}

/// Normalises and then rotates the queries and keys, where the node asks for that.
void embed_positions(const LayerContext& layer, const Positions& at, Projections& projections) {
  const float epsilon = layer.real("qk_norm_epsilon", 1e-6F);
  const auto normalised = [&](Value x, Value weight, std::string_view own_epsilon) {
    const float chosen = layer.real(own_epsilon, epsilon);
    if (!weight) return x;
    return normalise(x, {3}, chosen, false) * reshape(widened(weight), {x.dim(3)});
  };
  projections.q = normalised(projections.q, layer.input(q_norm_weight), "q_norm_epsilon");
  projections.k = normalised(projections.k, layer.input(k_norm_weight), "k_norm_epsilon");

  const bool interleaved = layer.flag("rotary_interleaved");
  if (!layer.flag("do_rotary")) return;
  require(layer.input(cos_cache) && layer.input(sin_cache),
          "do_rotary needs cos_cache and sin_cache");
  const Value positions = rotary_positions(layer, at, projections.q.dim(1));
  for (Value* x : {&projections.q, &projections.k}) {
    if (x->dim(1) > 0) {
      *x = rotate_at(*x, positions, layer.input(cos_cache), layer.input(sin_cache), interleaved);
    }
  }
}

/// The keys, or the values, of the past cache and of this run's tokens, looked up by position.
class KvCache {
 public:
  KvCache(const Positions& at, Value past, Value fresh, DType dtype) : at_(at) {
    const Value added = swap_heads(cast(fresh, dtype));
    SymShape shape = added.shape();
    shape[2] = past_rows_ = past ? past.dim(2) : SymInt(0);
    require(!past || past.type() == Type(dtype, shape), "the cache must be {}", Type(dtype, shape));
    shape[2] = 1;
    const Value zeros = filled(fresh.graph(), {dtype, shape}, 0);
    rows_ = concat(past ? Values{past, added, zeros} : Values{added, zeros}, 2);
    if (!at.grows && !at.has_fixed_size) return;
    RaggedConcat update;
    update.keeps_length = at.has_fixed_size;
    updated_ = fresh.graph().apply(update, {past, added, at.past_end});
  }

  /// [batch, heads, count, depth] for `positions` of [batch, count]. Those outside [begin, end)
  /// give zeros, so that nothing in an unused row, not even NaN, can reach a result.
  Value read(Value positions, Value begin, Value end) const {
    const Value row = ops::select(is_less(positions, at_.past_end), positions - at_.past_start,
                                  positions - at_.past_end + extent_like(positions, past_rows_));
    const Value zero_row = extent_like(row, rows_.dim(2) - 1);
    return gather(rows_, ops::select(is_within(positions, begin, end), row, zero_row), 2, 1);
  }

  /// The present_key or present_value output.
  Value present() const {
    if (updated_) return updated_;
    const Value offsets = iota(rows_.graph(), at_.capacity, DType::int64, 1, 2);
    return read(at_.present_start + offsets, at_.present_start, at_.present_end);
  }

 private:
  const Positions& at_;
  SymInt past_rows_;
  Value rows_;
  Value updated_;
};

/// Which keys each query sees, as booleans [batch, 1, queries, count]. `keys` holds their
/// positions, as [batch, count].
Value visible_keys(const LayerContext& layer, const Positions& at, Value keys, SymInt queries) {
  const auto per_entry = [](Value x) { return unsqueeze(x, {1, 2}); };
  Value end = per_entry(at.end);
  if (layer.flag("causal", true)) {
    // Padding sees what the last real token does, since seeing nothing would give NaN.
    end = lesser(per_entry(at.first_query) + iota(layer.graph, queries, DType::int64, 2, 4) + 1.0,
                 end);
  }
  if (at.window < 0) return is_less(per_entry(keys), end);
  return is_within(per_entry(keys), end - static_cast<double>(at.window), end);
}

/// The columns of attention_bias for those positions, or absent.
Value bias_for(const LayerContext& layer, const Positions& at, Value keys) {
  const Value bias = layer.input(attention_bias);
  if (!bias) return bias;
  require(bias.rank() == 4, "attention_bias must have 4 axes, but is {}", bias.type());
  SymShape shape = bias.shape();
  shape[0] = keys.dim(0);
  return widened(gather(broadcast(bias, shape), lesser(keys, at.end - 1.0), 3, 1));
}

/// The attention sink of each head: an extra logit that enlarges the softmax's denominator, but has
/// no value. It is absent if the layer has none.
Value sink_of(const LayerContext& layer, Value q) {
  const bool is_smooth = layer.integer("smooth_softmax", 0) == 1;
  if (layer.input(head_sink)) return reshape(widened(layer.input(head_sink)), {q.dim(2), 1, 1});
  return is_smooth ? scalar_like(q, 0) : Value();
}

Value softmax_with_sink(Value scores, Value sink) {
  if (!sink) return softmax(scores, 3);
  const Value largest = map(Scalar::max, {reduce(Reduction::max, scores, {3}, true), sink});
  const Value powers = map(Scalar::exp, {scores - largest});
  return powers / (reduce(Reduction::sum, powers, {3}, true) + map(Scalar::exp, {sink - largest}));
}

/// Whether the layer does more with its scores than the fused Attention op can.
bool needs_scores(const LayerContext& layer, Value q) {
  const bool has_cap = layer.real("softcap", 0) > 0;
  return sink_of(layer, q) || has_cap || layer.wants_output(3);
}

void refuse_quantised_cache(const LayerContext& layer) {
  layer.integer("kv_cache_bit_width", 0);  // It applies only to a quantised cache.
  if (layer.string("k_quant_type", "NONE") != "NONE" ||
      layer.string("v_quant_type", "NONE") != "NONE" || layer.input(k_scale) ||
      layer.input(v_scale)) {
    unsupported(
        "a quantised cache (k_quant_type, v_quant_type, k_scale, v_scale) isn't supported; export "
        "the model with a float cache");
  }
}

/// The fused Attention op, which reads the present cache where it lies. There must be no window.
Value attend_to_present(const LayerContext& layer, const Positions& at, Value q, Value k, Value v,
                        float scale) {
  Value bias = layer.input(attention_bias);
  KeyLimits limits{at.end, layer.flag("causal", true)};
  if (limits.causal) limits.offsets = at.first_query;
  if (bias) {
    require(bias.rank() == 4, "attention_bias must have 4 axes, but is {}", bias.type());
    limits.lengths = checked_below(at.end - 1.0, bias.dim(3)) + 1.0;
    bias = widened(bias);
  }
  return attend(q, widened(k), widened(v), bias, scale, limits);
}

/// Attention over a copy of the keys and values that are in sight, for the options that the fused
/// op lacks. It returns the result and the qk output, which may be absent.
std::pair<Value, Value> attend_to_copy(const LayerContext& layer, const Positions& at, Value q,
                                       const KvCache& keys, const KvCache& values, float scale) {
  const Value positions = at.past_start + iota(layer.graph, at.key_count, DType::int64, 1, 2);
  const Value first_seen =
      at.window < 0 ? at.past_start
                    : lesser(at.first_query + 1.0, at.end) - static_cast<double>(at.window);
  const Value k = widened(keys.read(positions, first_seen, at.end));
  const Value v = widened(values.read(positions, first_seen, at.end));
  const Value visible = visible_keys(layer, at, positions, q.dim(1));
  const Value bias = bias_for(layer, at, positions);
  const Value masked_out = scalar_like(q, -HUGE_VAL);
  if (!needs_scores(layer, q)) {
    const Value mask = ops::select(visible, bias ? bias : scalar_like(q, 0), masked_out);
    return {attend(q, k, v, mask, scale), {}};
  }

  Value scores = grouped_matmul(swap_heads(q), k, true) * scale;
  if (const double cap = layer.real("softcap", 0); cap > 0) scores = ops::tanh(scores / cap) * cap;
  if (bias) scores = scores + broadcast(bias, scores.shape());
  const Value weights =
      softmax_with_sink(ops::select(visible, scores, masked_out), sink_of(layer, q));
  const Value y = swap_heads(grouped_matmul(weights, v, false));
  const int64_t qk_output = layer.integer("qk_output", 0);
  if (!layer.wants_output(3) || qk_output == 0) return {y, {}};
  if (layer.flag("sliding_window_cache")) unsupported("a sliding cache doesn't support qk_output");
  const Value picked = qk_output == 1 ? ops::select(visible, scores, scalar_like(q, 0)) : weights;
  return {y, crop_or_pad(picked, 3, layer.input(total_sequence_length).sym_integer())};
}

Values translate_group_query_attention(const LayerContext& layer) {
  refuse_quantised_cache(layer);
  require(static_cast<bool>(layer.input(past_key)) == static_cast<bool>(layer.input(past_value)) &&
              (!layer.input(past_key) ||
               layer.input(past_key).shape() == layer.input(past_value).shape()),
          "past keys and past values must come together, and have one shape");
  const int64_t qk_output = layer.integer("qk_output", 0);
  require(qk_output >= 0 && qk_output <= 2, "qk_output is {}, but must be 0, 1 or 2", qk_output);
  const DType dtype = layer.input(query).dtype();
  Projections projections = projections_of(layer);
  const Positions at(layer, projections);
  embed_positions(layer, at, projections);
  const KvCache keys(at, layer.input(past_key), projections.k, dtype);
  const KvCache values(at, layer.input(past_value), projections.v, dtype);
  const Value present_keys = keys.present();
  const Value present_values = values.present();

  const Value q = projections.q;
  const float scale =
      layer.real("scale", 0) != 0 ? layer.real("scale") : default_attention_scale(q);
  // A window hides nothing while all the keys fit in it.
  const bool has_window = at.window > 0 && at.key_count > at.window;
  const auto [y, qk] =
      needs_scores(layer, q) || has_window || layer.flag("sliding_window_cache")
          ? attend_to_copy(layer, at, q, keys, values, scale)
          : std::pair(attend_to_present(layer, at, q, present_keys, present_values, scale),
                      Value());
  return {cast(merge_heads(y), dtype), present_keys, present_values, qk ? cast(qk, dtype) : qk};
}

}  // namespace

OperatorTable microsoft_decoder_operators() {
  return {{"GroupQueryAttention", translate_group_query_attention},
          {"RotaryEmbedding", translate_rotary_embedding}};
}

}  // namespace falconet::onnx
