#pragma once

#include <string>

#include "falconet/tensor.hpp"

namespace falconet::cli {

/// Reads an array in the format of the MNIST files, gzipped or not.
Tensor read_idx(const std::string& path);

}  // namespace falconet::cli
