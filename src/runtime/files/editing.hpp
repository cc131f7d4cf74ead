#pragma once

// Between a Model and the editable form of its file.

#include "falconet/model.hpp"
#include "formats/metadata.hpp"
#include "formats/onnx/editable_model.hpp"
#include "formats/tflite/editable_model.hpp"

namespace falconet {

/// "tflite", "onnx" or "armnn", or empty for a model that has no file, such as a built or joined
/// one.
std::string_view file_format_of(const Model& model);

/// The model's file format must be "tflite" or "onnx" respectively. The form includes any outputs
/// that `with_outputs` added, and keeps the file's weights in memory for as long as it lasts.
tflite::EditableModel editable_tflite(const Model& model);
onnx::EditableModel editable_onnx(const Model& model);

/// Writes the form as a file in memory, and opens that with the options of `original`.
/// `Model::save` writes the same file to disk.
Model model_from(const tflite::EditableModel& form, const Model& original);
Model model_from(const onnx::EditableModel& form, const Model& original);

/// The files that `Model::save` writes for a .tflite or .onnx model in its own format, named as in
/// `Model::files`. Any external data is under `data_name`.
std::map<std::string, Bytes> files_to_save(const Model& model, const Metadata& metadata,
                                           const std::string& data_name);

/// The metadata of a model that is to be converted. It holds a TFLite file's labels themselves.
Metadata metadata_for_onnx(const Model& model);

}  // namespace falconet
