#pragma once

#include <memory>

#include "ir/graph.hpp"

namespace falconet::train {

/// Turns a graph for one sample into one that does the same to each of `batch`. This is how a model
/// trains whose Reshapes, initial states or other constants say that the batch is 1.
///
/// The first `sample_inputs` inputs, whose first extent is 1, take `batch` instead. So do the
/// outputs, or they get such an axis. The other inputs are shared by all samples.
std::unique_ptr<Graph> with_batch(const Graph& graph, size_t sample_inputs, int64_t batch);

}  // namespace falconet::train
