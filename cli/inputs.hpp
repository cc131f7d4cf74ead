#pragma once

#include <vector>

#include "ports.hpp"

namespace falconet::cli {

/// Reads the files of -i. The result has a tensor for each port, without storage where no file
/// gives one. Types and shapes are left for the session to check.
std::vector<Tensor> read_inputs(const Ports& ports, const Options& options);

}  // namespace falconet::cli
