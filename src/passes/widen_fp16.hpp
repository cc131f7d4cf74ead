#pragma once

#include <memory>

#include "ir/uses.hpp"

namespace falconet::passes {

/// Computes in float32 the normalisations and attention that a graph spells out in float16 or
/// bfloat16, as their single operators are. A square overflows float16 from 256 on, and attention's
/// scores as easily, though the results that follow from them are small. Null if there are none.
///
/// Exporters spell these in many ways, so it matches no one pattern. It starts from a reduction of
/// squares, or from a softmax, and spreads to the operations that carry the large numbers.
std::unique_ptr<Graph> widen_fp16_statistics(const Graph& graph, const Uses& uses);

}  // namespace falconet::passes
