#pragma once

// Scaled dot-product attention, as a composite that a backend may fuse.

#include "ir/graph.hpp"

namespace falconet::ops {

/// softmax(scale * q * transpose(k) + mask) * v for each head, on float tensors.
///
/// The inputs are q [batch, queries, heads, depth], k [batch, keys, kv heads, depth], v [batch,
/// keys, kv heads, value depth], and then `mask`, `hidden`, `lengths` and `offsets`, any of which
/// may be absent. The result is [batch, queries, heads, value depth]. These are the layouts that
/// the projections around it produce and consume, so nothing need be transposed. The number of kv
/// heads divides the number of heads, and consecutive heads of q share one of them. With float32
/// queries, k and v may both be float16.
///
/// The float `mask` and the boolean `hidden` have rank 4 and broadcast to [batch, heads, queries,
/// keys]. `hidden` needs a `mask`. Where `hidden` is true, the score is the mask's element alone.
/// That is how a model masks scores with `Where`: unlike an added mask, it also hides a dot product
/// that is NaN or infinite.
///
/// `lengths` is int64, [batch] or [1]. Only the first `length` keys and values exist, and the rest
/// may hold anything, even NaN. With it, a mask's last axis may have any extent. Each length is
/// clamped to the range from 0 to `readable_keys`.
///
/// If the op is `causal`, query i sees only the keys up to i + offset. `offsets` is int64, [batch]
/// or [1], and defaults to length - queries, so that the last query lines up with the last key. A
/// later key can't affect a query, but a later value that isn't finite may make its result NaN.
///
/// A query to which the length and the causal limit leave no key gives zeros.
///
/// A scale below 1 is applied to the queries, so that a dot product overflows only if its score
/// does.
struct Attention final : Op {
  /// The positions of the optional inputs.
  static constexpr size_t mask_input = 3;
  static constexpr size_t hidden_input = 4;
  static constexpr size_t lengths_input = 5;
  static constexpr size_t offsets_input = 6;

  float scale = 1;
  /// Whether a query whose softmax is NaN, as when every key is masked with -infinity, gets weights
  /// of zero instead.
  bool zeroes_nan_weights = false;
  /// Whether k and v are [batch, kv heads, keys, depth] instead, as a KV cache is.
  bool heads_first = false;
  bool causal = false;

  /// These are axes of k and v.
  int key_axis() const { return heads_first ? 2 : 1; }
  int head_axis() const { return heads_first ? 1 : 2; }

  /// The number of keys that k and both masks cover. A mask whose last extent is 1 covers all.
  SymInt readable_keys(const Values& inputs) const;

  std::string_view name() const override { return "Attention"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

/// The type in which to count this many keys and queries. It is int32 where that has room to spare,
/// since GPUs lack int64 arithmetic.
DType position_dtype(SymInt count);

/// Multiplies x [batch, heads, rows, n] by keys or values [batch, kv heads, ...]. The heads that
/// share a kv head become rows of one GEMM, so that the kv heads are never repeated.
Value grouped_matmul(Value x, Value shared, bool transpose_shared);

}  // namespace falconet::ops
