#pragma once

#include <string>
#include <string_view>

#include "falconet/tensor.hpp"

namespace falconet::cli {

// NumPy's file for one array. NumPy has no bfloat16 of its own, and saves ml_dtypes' as two opaque
// bytes ("V2"), so that is how it is read and written here.

bool is_npy(std::string_view bytes);

/// Takes either byte order, and C or Fortran order. `source` names the file in messages.
Tensor parse_npy(std::string_view bytes, const std::string& source);

/// What a file's header says.
struct NpyLayout {
  DType dtype = DType::float32;
  Shape shape;
  /// Where the elements start.
  size_t offset = 0;
  /// Whether they lie as a Tensor holds them, so that a part of them may simply be copied.
  bool is_plain = false;
};

/// `bytes` needs to hold only the header.
NpyLayout parse_npy_layout(std::string_view bytes, const std::string& source);

std::string to_npy(const Tensor& tensor);

}  // namespace falconet::cli
