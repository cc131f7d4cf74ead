#pragma once

#include "ir/graph.hpp"
#include "support/dice.hpp"

namespace falconet::testing {

/// A float32 constant of this shape that is quantised in `block`s, with a random width of codes,
/// signedness, type of scales and kind of zero points.
Value random_compact_weights(Dice& dice, Graph& graph, const Shape& shape, const Shape& block);

}  // namespace falconet::testing
