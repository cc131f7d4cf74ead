#pragma once

// Tells an error from rounding. docs/guides/debugging.md gives the rules.

#include "runtime/debug/run_nodes.hpp"

namespace falconet {

/// Some nodes, and the results that a backend computed for their `outputs`.
struct Evaluation {
  Nodes nodes;
  Values outputs;
  std::vector<Bytes> results;
  /// Whether the results come from a rewritten form of the nodes. That may sum in integers where
  /// they sum in floats, which moves a quantised result by a step.
  bool is_rewritten = false;
};

/// Describes the first result that differs from the reference's by more than rounding, if any does.
/// `expected` gives the evaluation's inputs, and the reference's result for each of its nodes.
std::optional<std::string> beyond_rounding(const Evaluation& evaluation, const Lookup& expected,
                                           const Backend& reference, WeightCache& weights);

}  // namespace falconet
