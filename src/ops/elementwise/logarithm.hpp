#pragma once

// Logarithms that keep their precision in a log-softmax.

#include "ir/graph.hpp"

namespace falconet::ops {

/// log(sum(exp(shifted))) over some axes, which are kept with extent 1. The caller must have
/// subtracted the maximum along those axes, so that the largest element is 0.
Value log_sum_of_powers(Value shifted, const std::vector<int64_t>& axes);

/// log(x). If x is sum(exp(y - max(y))), as in a log-softmax that a model spells out, the result is
/// computed from the terms instead, because rounding their sum would lose the small ones.
Value logarithm(Value x);

}  // namespace falconet::ops
