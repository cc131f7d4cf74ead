#pragma once

#include <string>
#include <string_view>

#include "falconet/tensor.hpp"
#include "options.hpp"

namespace falconet::cli {

/// Decodes an image file's `bytes`, and resizes, lays out and scales the picture for `input`.
/// An open height or width is the picture's own, and every item of a batch gets the picture.
Tensor image_input(std::string_view bytes, const std::string& path, const TensorInfo& input,
                   const Options& options);

}  // namespace falconet::cli
