#pragma once

#include "ir/graph.hpp"

namespace falconet::ops {

/// log(sum(exp(shifted))) over some axes, which are kept. The largest element along them is 0.
Value log_sum_of_powers(Value shifted, const std::vector<int64_t>& axes);

/// log(x). Where x is the sum in a log-softmax that is written out, this is worked out from its
/// terms, because the rounded sum has lost the small ones.
Value logarithm(Value x);

}  // namespace falconet::ops
