#pragma once

#include <random>

#include "ports.hpp"

namespace falconet::cli {

/// Reads the files of -i, and generates each input that has no file. Floats are random in [0, 1),
/// and 8-bit and quantised types are random over their whole range. Other integers are 1, which is
/// valid as an index, a length, a mask and a divisor. The seed is fixed.
std::vector<Tensor> given_or_random_inputs(const InputPorts& ports, const Options& options);

/// One such generated input, of any shape.
Tensor random_tensor(const TensorInfo& info, Shape shape, std::minstd_rand& generator);

/// As `given_or_random_inputs`, with zeros in place of random numbers. Zeros take no memory until
/// they are read.
std::vector<Tensor> given_or_blank_inputs(const InputPorts& ports, const Options& options);

}  // namespace falconet::cli
