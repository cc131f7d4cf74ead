#pragma once

// What the attention operators share. Heads are held as [batch, positions, heads, depth], and a
// mask is added to scores of [batch, heads, queries, keys].

#include "ir/graph.hpp"

namespace falconet::onnx {

/// From [batch, positions, heads * depth], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

/// To and from [batch, heads, positions, depth], in which caches are kept.
Value swap_heads(Value x);

/// Repeats each head in place until there are `heads`.
Value repeat_heads(Value x, int64_t heads);

/// The new keys or values after those in the cache, if there is one.
Value after_cache(Value cache, Value fresh);

/// Rotary embedding. The leading elements of each head turn in pairs, as many as the last extent of
/// the angles, and the rest stay. A pair is two neighbours if `interleaved`, and else one element
/// from each half of those that turn.
Value rotate_pairs(Value x, Value cosine, Value sine, bool interleaved);

/// 0 where `allowed`, and else `penalty`.
Value mask_from(Value allowed, double penalty, DType dtype);

/// Lets query i see the keys from `left` before i + offset to `right` after it. A negative amount
/// is no bound. The offset is int64, and broadcasts against the scores.
Value band_mask(Value q, Value k, Value offset, int64_t left, int64_t right);

/// The sum of two masks, either of which may be absent.
Value both_masks(Value a, Value b);

/// With leading axes added up to rank 4.
Value as_rank_4(Value mask);

Value attend(Value q, Value k, Value v, Value mask, float scale);

/// 1 / sqrt(depth)
float usual_scale(Value q);

}  // namespace falconet::onnx
