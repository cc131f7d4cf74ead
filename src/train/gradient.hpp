#pragma once

// Reverse-mode differentiation as a transform of a specialised graph. It adds ordinary nodes, so
// the gradients are optimised and run like anything else, on any backend.

#include "ir/graph.hpp"

namespace falconet::train {

/// Adds the nodes that compute, for each of `sources`, the gradient of sum(y * seed). The result is
/// a null Value for a source that y doesn't depend on. The gradients of fp16 and bfloat16 values
/// are float32, and so is the seed of such a y.
///
/// Throws one Error that names every layer on the way that has no gradient.
Values gradients(Value y, Value seed, const Values& sources);

}  // namespace falconet::train
