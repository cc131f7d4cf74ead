#pragma once

// Scaled dot-product attention, as a composite that a backend may fuse.

#include "ir/graph.hpp"

namespace falconet::ops {

/// softmax(scale * q * transpose(k) + mask) * v for each head, on float tensors.
///
/// The inputs are q [batch, queries, heads, depth], k [batch, keys, heads, depth], v [batch, keys,
/// heads, value depth], a float `mask` and a boolean `hidden`. The result is [batch, queries,
/// heads, value depth]. These are the layouts that the projections around it produce and consume,
/// so nothing need be transposed.
///
/// `mask` and `hidden` have rank 4 and broadcast to [batch, heads, queries, keys]. Both may be
/// absent, but `hidden` needs a `mask`. Where `hidden` is true, the score is the mask's element
/// alone. That is how a model masks scores with `Where`: unlike an added mask, it also hides a dot
/// product that is NaN or infinite.
///
/// A scale below 1 is applied to the queries, so that a dot product overflows only if its score
/// does.
struct Attention final : Op {
  float scale = 1;
  /// Whether a query whose softmax is NaN, as when every key is masked with -infinity, gets weights
  /// of zero instead.
  bool zeroes_nan_weights = false;

  std::string_view name() const override { return "Attention"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

}  // namespace falconet::ops
