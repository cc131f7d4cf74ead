#pragma once

#include "backends/backend.hpp"

namespace falconet {

/// Which of a graph's first inputs and outputs should lie in the memory of the session's device, if
/// that is where they are used.
struct Residency {
  std::vector<bool> inputs;
  std::vector<bool> outputs;
  /// The positions of the outputs for which the caller has memory on the device.
  std::vector<size_t> registered_outputs = {};
};

/// The values behind those inputs and outputs, and the result of each update in place. Unless an
/// input is marked, there are only the registered outputs.
std::vector<Resident> residents_of(const Graph& graph, const Residency& residency);

/// Whether the node is an Append or an Overwrite.
bool is_update_in_place(const Node& node);

}  // namespace falconet
