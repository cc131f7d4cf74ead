#pragma once

#include "ports.hpp"

namespace falconet::cli {

/// The files of -i, and random numbers for each input that has none. Floats lie in [0, 1), and
/// pixels and quantised numbers anywhere. Other integers are 1, which is a valid index, length,
/// mask and divisor. The numbers are the same each time.
std::vector<Tensor> given_or_random_inputs(const Ports& ports, const Options& options);

/// The same with zeros for what would be random, which cost nothing until they are read.
std::vector<Tensor> given_or_blank_inputs(const Ports& ports, const Options& options);

}  // namespace falconet::cli
