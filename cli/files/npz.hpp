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

/// Keeps the order. A name that is empty or repeated gets "_" and the array's position added, since
/// NumPy would show only one array of each name. One that is unsafe as a file's path, as "../x" and
/// "/x" are, is percent-encoded.
std::string to_npz(std::span<const NamedTensor> arrays);

/// The name that `to_npz` had, if it encoded that as this key.
std::string percent_decoded(std::string_view key);

}  // namespace falconet::cli
