#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Pattern: `Slice(f(x))` that keeps one position of one axis, where f treats each position alike
/// and alone, as a MatMul's rows, a Map, a normalisation of each row and a view do. It becomes
/// `f(Slice(x))`, as far back as nothing else reads the other positions. That is how a decoder
/// computes only its last token's logits, and an encoder only its class token's last layer.
///
/// It is always valid. It returns null unless a MatMul gets fewer rows.
std::unique_ptr<Graph> slice_early(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
