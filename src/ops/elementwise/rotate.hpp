#pragma once

#include "ir/graph.hpp"

namespace falconet::ops {

/// Rotary position embedding, which turns element i of each head together with element i + depth /
/// 2. If a and b are a head's two halves, the result's halves are
///
///   a * cosine - b * sine  and  b * cosine + a * sine
///
/// The inputs are x [batch, tokens, heads, depth], `cosine` and `sine`, all of one float type. The
/// last two have one shape of rank 4, whose first three axes broadcast to the result's. Its last
/// extent is depth / 2, or depth if each half has numbers of its own.
///
/// Only the passes add this op, so importers, exporters and gradients never meet it.
struct Rotate final : Op {
  /// The heads of x that the result leaves out, so that it can read part of a joint projection.
  int64_t heads_before = 0;
  int64_t heads_after = 0;

  std::string_view name() const override { return "Rotate"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

}  // namespace falconet::ops
