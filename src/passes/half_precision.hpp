#pragma once

#include <functional>
#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Computes the chosen float32 contractions in float16, and keeps in float16 what flows from one to
/// the next through chosen Maps and Copies. Everything else stays as it is, so reductions,
/// normalisation, softmax and whatever leads only to them keep float32's range. Null if none is
/// chosen.
std::unique_ptr<Graph> use_half_precision(const Graph& graph, const Uses& uses,
                                          const std::function<bool(const Node&)>& is_chosen);

}  // namespace falconet::passes
