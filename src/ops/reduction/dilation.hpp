#pragma once

// Dilation and windowed reductions over every axis of a tensor, as in XLA and StableHLO. Each list
// has one number for each axis.

#include "ops/reduction/reduction.hpp"

namespace falconet::ops {

/// Spreads x's elements `dilations` apart, and fills the gaps with `fill`, which is one raw
/// element.
Value dilate(Value x, const SymShape& dilations, Value fill);

/// The sum, product, min or max of each window that fits in x, combined with the one element
/// `initial`. x may not be quantised. On booleans, a sum is "any" and a product is "all".
Value reduce_windows(Reduction kind, Value x, Value initial, const SymShape& sizes,
                     const SymShape& strides, const SymShape& dilations);

}  // namespace falconet::ops
