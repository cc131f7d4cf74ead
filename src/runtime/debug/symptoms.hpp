#pragma once

// Faults that a layer can have even where every backend agrees, such as NaN and saturation. Each
// function describes its fault if the evaluation of one node shows it, and otherwise returns
// nothing.

#include "runtime/debug/rounding.hpp"

namespace falconet {

/// Whether the node's inputs hold NaN, or infinities that kernels may rightly treat in different
/// ways. Whatever gave those has been reported, and the node can't be judged.
bool has_non_finite_inputs(const Node& node, const Lookup& expected);

std::optional<std::string> overflow_in(const Evaluation& evaluation, const Lookup& expected);
std::optional<std::string> nan_in(const Evaluation& evaluation);
std::optional<std::string> saturation_in(const Evaluation& evaluation);

}  // namespace falconet
