#pragma once

#include "train/data.hpp"

namespace falconet::cli {

/// How many outputs a new classifier needs for these targets and that loss.
int64_t outputs_needed(const Samples& samples, const std::string& loss);

/// The targets as the loss takes them for that output: int64 labels, or float32 in the output's
/// shape. Throws if they don't suit it.
Tensor targets_for(const Samples& samples, const TensorInfo& output, const std::string& loss);

}  // namespace falconet::cli
