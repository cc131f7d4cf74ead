#pragma once

#include <filesystem>

#include "falconet/model.hpp"
#include "ir/source.hpp"

namespace falconet {

/// Each importer checks the file's structure and reports all unsupported operators in one Error.
/// Weights stay slices of `file` where they can.
Source import_tflite(const Bytes& file, const ModelOptions& options);

/// `folder` holds the model's external data. It is empty for a model given as bytes.
Source import_onnx(const Bytes& file, const std::filesystem::path& folder);

/// Tells the format by content, and says what a file is when it is no model at all.
Source import_model(const Bytes& file, const std::filesystem::path& folder,
                    const ModelOptions& options);

}  // namespace falconet
