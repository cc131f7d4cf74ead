#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet::cli {

// NumPy's file for several arrays: a zip archive of .npy files.

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

bool is_npz(std::string_view bytes);

/// `source` names the file in messages.
std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::string& source);

/// Writes the arrays in order. NumPy would show only one array of each name, so a name that is
/// empty or repeated gets "_" and the array's position added. A name that is unsafe as a path, such
/// as "../x" or "/x", is percent-encoded.
std::string to_npz(std::span<const NamedTensor> arrays);

/// Undoes the percent-encoding that `to_npz` gives to unsafe names.
std::string percent_decoded(std::string_view key);

}  // namespace falconet::cli
