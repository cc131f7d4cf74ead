#pragma once

// Which of a trained model's classes each sample belongs to.

#include "options.hpp"
#include "train/data.hpp"

namespace falconet::cli {

/// A name for each of `count` classes, from --labels or else from the model's metadata. If `count`
/// is 0, there are as many as those give. The result is empty if neither names them.
std::vector<std::string> class_names(const Options& options, const Model& model, size_t count);

/// Each sample's class, among `count` with these `names`, which may be empty. Folders go by their
/// names, or else by the numbers that they are, or else by their order. The result is empty if the
/// targets are missing, or are neither a number nor `count` probabilities for each sample.
std::vector<int64_t> class_labels(const Samples& samples, const std::vector<std::string>& names,
                                  size_t count);

}  // namespace falconet::cli
