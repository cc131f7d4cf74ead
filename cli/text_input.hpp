#pragma once

#include <string>
#include <string_view>

#include "falconet/tensor.hpp"
#include "options.hpp"

namespace falconet::cli {

/// Makes a tensor for `input` from a flat list of numbers in row-major order. Their count sets one
/// open dimension. For a quantised input they are the stored integers, unless --quantise is given.
Tensor text_input(std::string_view text, const std::string& path, const TensorInfo& input,
                  const Options& options);

}  // namespace falconet::cli
