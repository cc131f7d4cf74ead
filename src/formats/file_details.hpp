#pragma once

// The readers behind Model::file_details. Each takes a file that its importer has accepted, and
// throws Error if a part that the importer had no need to read is damaged.

#include "base/bytes.hpp"
#include "falconet/file_details.hpp"

namespace falconet {

OnnxDetails read_onnx_details(const Bytes& file);
TfliteDetails read_tflite_details(const Bytes& file, size_t subgraph);

}  // namespace falconet
