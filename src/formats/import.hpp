#pragma once

// The importers, which turn the bytes of a file into an ImportedModel.

#include <filesystem>

#include "falconet/model.hpp"
#include "ir/imported_model.hpp"
#include "ir/notices.hpp"

namespace falconet {

/// Each importer checks the file's structure and reports all unsupported operators in one Error.
/// Weights stay slices of `file` where they can.
ImportedModel import_tflite(const Bytes& file, const ModelOptions& options);
ImportedModel import_armnn(const Bytes& file, const ModelOptions& options);

/// Whether the file is a FlatBuffer whose root is shaped like Arm NN's. Its serialiser leaves out
/// the identifier that its schema declares.
bool resembles_armnn(const Bytes& file);

/// Where an ONNX file's external data is: beside the file's `path` or, if that is empty, in `files`
/// under its relative paths.
struct ExternalData {
  std::filesystem::path path;
  std::map<std::string, Bytes> files;
};

/// The translations add to `notices` whenever they run.
ImportedModel import_onnx(const Bytes& file, const ExternalData& external,
                          const ModelOptions& options, const std::shared_ptr<Notices>& notices);

/// Detects the format from the file's contents and imports it. If the file is no model, the error
/// says what it is instead.
ImportedModel import_model(const Bytes& file, const ExternalData& external,
                           const ModelOptions& options, const std::shared_ptr<Notices>& notices);

}  // namespace falconet
