#pragma once

// What the attention operators of all domains share. Projections are held as [batch, positions,
// heads, depth], a KV cache as [batch, heads, positions, depth], and a mask is added to scores of
// [batch, heads, queries, keys].

#include "ir/graph.hpp"

namespace falconet::onnx {

/// These convert from [batch, positions, heads * depth], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

/// Converts to or from [batch, heads, positions, depth], the layout of a KV cache.
Value swap_heads(Value x);

/// Appends new keys or values to those of a KV cache, which may be absent. The result has the
/// cache's layout.
Value append_to_cache(Value cache, Value fresh);

/// Rotary position embedding (RoPE). It rotates the leading elements of each head in pairs, one
/// pair for each angle along the last axis of `cosine`, and leaves the other elements as they are.
/// A pair is two neighbours if `interleaved`, and otherwise one element from each half of the
/// rotated part.
Value rotate_pairs(Value x, Value cosine, Value sine, bool interleaved);

/// An additive mask: 0 where `allowed`, and otherwise `penalty`.
Value mask_from(Value allowed, double penalty, DType dtype);

/// An additive mask that lets query i see the keys from i + offset - left to i + offset + right. A
/// negative `left` or `right` means no bound. The offset is int64, and broadcasts against the
/// scores.
Value band_mask(Value q, SymInt keys, Value offset, int64_t left, int64_t right);

/// The sum of two masks, either of which may be absent.
Value add_masks(Value a, Value b);

/// Adds leading axes of extent 1 until the mask has rank 4.
Value as_rank_4(Value mask);

/// The limits of ops::Attention on the keys that a query sees. Either Value may be absent, and is
/// otherwise int64 of any shape, with one element or one for each batch entry.
struct KeyLimits {
  Value lengths = {};
  bool causal = false;
  Value offsets = {};
};

/// Adds the fused Attention op: softmax(q * k^T * scale + mask) * v. k and v have a KV cache's
/// layout, and may have fewer heads than q. The mask may be absent.
Value attend(Value q, Value k, Value v, Value mask, float scale, const KeyLimits& limits = {});

/// 1 / sqrt(depth)
float default_attention_scale(Value q);

}  // namespace falconet::onnx
