#pragma once

#include <memory>

#include "ir/graph.hpp"

namespace falconet::train {

/// Turns a graph for one sample into one that does the same to each of `batch`. It lets a model
/// train although its Reshapes, initial states or other constants assume a batch of 1.
///
/// The first `sample_inputs` inputs, whose first extent is 1, take `batch` instead. So do the
/// outputs, and an output without such an axis gains one. The other inputs are shared by all
/// samples.
std::unique_ptr<Graph> with_batch(const Graph& graph, size_t sample_inputs, SymInt batch);

}  // namespace falconet::train
