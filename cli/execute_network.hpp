#pragma once

// Recognises the flags of Arm NN's ExecuteNetwork, which people who move from it may type.

#include <string>
#include <vector>

namespace falconet::cli {

/// A line that points to docs/armnn.md if any of these arguments is such a flag, or else nothing.
std::string execute_network_hint(const std::vector<std::string>& unknown_arguments);

}  // namespace falconet::cli
