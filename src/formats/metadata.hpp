#pragma once

// Reads the labels, normalisation and other metadata that a model file carries.

#include <map>
#include <string>

#include "base/bytes.hpp"

namespace falconet {

/// See Model::metadata. docs/reference/metadata.md lists the keys.
using Metadata = std::map<std::string, std::string>;

/// Each takes a file that its importer has accepted, and throws Error if the metadata is damaged.
Metadata onnx_metadata(const Bytes& file);
Metadata tflite_metadata(const Bytes& file, std::string_view signature);

}  // namespace falconet
