#pragma once

// Spacing and windows along every axis of a tensor, as XLA and StableHLO have them. Each list has
// one number for each axis.

#include "ops/reduction/reduction.hpp"

namespace falconet::ops {

/// Puts `fill`, one raw element, between neighbours, so that they lie `dilations` apart.
Value dilate(Value x, const Shape& dilations, Value fill);

/// The sum, product, min or max of each window that fits in plain x, and of the one element
/// `initial`. On booleans, a sum is "any" and a product is "all".
Value reduce_windows(Reduction kind, Value x, Value initial, const Shape& sizes,
                     const Shape& strides, const Shape& dilations);

}  // namespace falconet::ops
