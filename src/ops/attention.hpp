#pragma once

#include "ir/graph.hpp"

namespace falconet::ops {

/// softmax(scale * q k' + mask) v for each head, on float tensors.
///
/// Inputs: q [batch, queries, heads, depth], k [batch, keys, heads, depth],
/// v [batch, keys, heads, value depth], and a mask of rank 4 that broadcasts to
/// [batch, heads, queries, keys], or absent. The result is [batch, queries, heads, value depth].
/// These are the layouts in which projections give and take them, so nothing need be transposed.
struct Attention final : Op {
  float scale = 1;

  std::string_view name() const override { return "Attention"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

}  // namespace falconet::ops
