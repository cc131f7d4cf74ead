#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Delays each Transpose until a node needs the elements in that order. The pattern is
/// `op(Transpose(x))`, which becomes `Transpose(op(x))` with op's axes permuted; that is valid for
/// any op that treats axes alike. Most Transposes then meet their inverse and vanish, such as those
/// around each Conv of a channels-first model. Null if the graph has no Transpose.
std::unique_ptr<Graph> choose_layouts(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
