#pragma once

#include <span>

#include "falconet/tensor.hpp"
#include "files/labels.hpp"

namespace falconet::cli {

/// Prints the five best classes of the first output that has a score for each of the labels.
void print_best_classes(std::span<const TensorInfo> infos, std::span<const Tensor> outputs,
                        const Labels& labels);

}  // namespace falconet::cli
