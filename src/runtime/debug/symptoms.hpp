#pragma once

// What can be amiss in a layer even where every backend agrees. Each function describes the symptom
// in the results of an attempt at one node, or gives nothing.

#include "runtime/debug/rounding.hpp"

namespace falconet {

/// Whether the node's inputs hold NaN, or infinities that kernels may rightly treat in different
/// ways. Whatever gave those has been reported, and the node can't be judged.
bool has_spoilt_inputs(const Node& node, const Lookup& expected);

std::optional<std::string> overflow_in(const Attempt& attempt, const Lookup& expected);
std::optional<std::string> nan_in(const Attempt& attempt);
std::optional<std::string> saturation_in(const Attempt& attempt);

}  // namespace falconet
