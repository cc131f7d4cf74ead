#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Drops every rounding of activations to 8 bits that a file merely permits, which is what turning
/// fast math off asks for. Returns null if the graph has none.
std::unique_ptr<Graph> keep_activations_float(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
