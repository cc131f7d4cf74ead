#pragma once

// Keeps the quantised weights of a QDQ model from being folded into floats.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Dequantises a constant, but claims to be impure so that constant folding leaves it alone. The
/// pass that fuses QDQ patterns can then still find the integer weights. No backend sees this op.
struct HeldWeights final : Op {
  std::string_view name() const override { return "HeldWeights"; }
  std::string attributes() const override { return {}; }
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
  bool is_pure() const override { return false; }
};

/// `dequantise` for a QDQ model, which spells a quantised operator as a float one between
/// conversions. An 8-bit constant that may be weights becomes a HeldWeights.
Value dequantise_holding_weights(Value x);

}  // namespace falconet::ops
