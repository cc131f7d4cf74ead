#pragma once

#include "ir/graph.hpp"

namespace falconet::ops {

/// `dequantise` of a constant, held back from folding so that a pass can still find the integers.
/// No backend sees it.
struct HeldWeights final : Op {
  std::string_view name() const override { return "HeldWeights"; }
  std::string attributes() const override { return {}; }
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
  bool is_pure() const override { return false; }
};

/// `dequantise` for a model that spells quantised operators as float ones between conversions.
Value dequantise_holding_weights(Value x);

}  // namespace falconet::ops
