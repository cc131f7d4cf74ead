#pragma once

// Reading and writing the safetensors format. A file is the length of its header (64 bits,
// little-endian), the header, and then the tensors' bytes with no gaps. The header is JSON:
//
//   {"__metadata__": {"key": "text"}, "w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}

#include <map>
#include <string>
#include <string_view>

#include "falconet/tensor.hpp"

namespace falconet::train {

/// The one key of the header that can't name a tensor.
constexpr std::string_view safetensors_metadata_key = "__metadata__";

/// The contents of a file. All its text must be valid UTF-8.
struct Safetensors {
  struct Array {
    /// The format's name for the type, such as "F32".
    std::string dtype;
    Shape shape;
    /// A view of memory that belongs to someone else.
    std::string_view bytes;
  };

  std::map<std::string, std::string> metadata;
  std::map<std::string, Array> tensors;
};

std::string write_safetensors(const Safetensors& contents);

/// Whether the bytes start as a safetensors file does.
bool is_safetensors(std::string_view file);

/// The result refers to the bytes of `file`, which is untrusted. Throws Error unless the header is
/// well formed and the tensors cover the rest of the file exactly. The caller must check that a
/// tensor's size suits its type and shape.
Safetensors read_safetensors(std::string_view file);

}  // namespace falconet::train
