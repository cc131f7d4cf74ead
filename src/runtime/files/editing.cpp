#include "runtime/files/editing.hpp"

#include "base/file_image.hpp"
#include "formats/onnx/export/onnx_graph.hpp"
#include "formats/packed_files.hpp"
#include "formats/tflite/editing/description.hpp"
#include "runtime/model.hpp"

namespace falconet {
namespace {

std::map<std::string, Bytes> pinned_files(const Model& model, std::string_view format) {
  const ImportedModel& source = model.impl()->source;
  if (file_format_of(model) != format) {
    fail(Error::Kind::invalid_argument, "the model wasn't read from a .{} file", format);
  }
  std::map<std::string, Bytes> files;
  for (const auto& [name, bytes] : source.files) files[name] = FileImage::pinned(bytes);
  return files;
}

/// The name in the file of a tensor that `with_outputs` has made an output.
const std::string& added_output(const Model& model, size_t output) {
  const Region& main = *model.impl()->source.main;
  return main.slots[main.outputs[output]].name;
}

[[noreturn]] void refuse_added_output(const std::string& name) {
  unsupported("'{}' is no tensor of the file's main graph, so it can't be written as an output",
              name);
}

onnx::EditableValue onnx_value_of(const std::string& name, const TensorInfo& info) {
  onnx::EditableValue value{name, static_cast<onnx::TypeCode>(onnx::writer::code_of(info.dtype))};
  if (!info.shape) return value;
  value.shape = std::vector<onnx::EditableValue::Dimension>(info.shape->size());
  for (size_t axis = 0; axis < info.shape->size(); ++axis) {
    if ((*info.shape)[axis] >= 0) (*value.shape)[axis].extent = (*info.shape)[axis];
    (*value.shape)[axis].name = info.dimension_names[axis];
  }
  return value;
}

/// The entries that differ from what the model's file says already.
Metadata changed_entries(const Model& model, Metadata entries) {
  const Metadata& present = model.impl()->metadata;
  std::erase_if(entries, [&](const auto& entry) {
    return present.contains(entry.first) && present.at(entry.first) == entry.second;
  });
  return entries;
}

}  // namespace

std::string_view file_format_of(const Model& model) {
  const ImportedModel& source = model.impl()->source;
  return source.files.contains("") ? std::string_view(source.format) : "";
}

tflite::EditableModel editable_tflite(const Model& model) {
  tflite::EditableModel form = tflite::EditableModel::read(pinned_files(model, "tflite").at(""));
  const int index = form.subgraph_of(model.signature());
  tflite::EditableSubgraph& graph = form.subgraphs[index];
  for (size_t i = graph.outputs.size(); i < model.outputs().size(); ++i) {
    const std::string& name = added_output(model, i);
    const auto tensor = std::ranges::find(graph.tensors, name, &tflite::EditableTensor::name);
    if (tensor == graph.tensors.end()) refuse_added_output(name);
    graph.outputs.push_back(static_cast<int>(tensor - graph.tensors.begin()));
    for (tflite::EditableSignature& signature : form.signatures) {
      if (signature.subgraph == index)
        signature.outputs.push_back({model.outputs()[i].name, graph.outputs.back()});
    }
  }
  return form;
}

onnx::EditableModel editable_onnx(const Model& model) {
  onnx::EditableModel form = onnx::EditableModel::read(pinned_files(model, "onnx"));
  if (form.graph.outputs.size() >= model.outputs().size()) return form;
  const std::set<std::string> names = form.graph.names();
  for (size_t i = form.graph.outputs.size(); i < model.outputs().size(); ++i) {
    const std::string& name = added_output(model, i);
    if (!names.contains(name)) refuse_added_output(name);
    form.graph.outputs.push_back(onnx_value_of(name, model.outputs()[i]));
  }
  return form;
}

Model model_from(const tflite::EditableModel& form, const Model& original) {
  return model_of_files({{"", form.write()}}, *original.impl());
}

Model model_from(const onnx::EditableModel& form, const Model& original) {
  return model_of_files(form.write("model.onnx.data"), *original.impl());
}

std::map<std::string, Bytes> files_to_save(const Model& model, const Metadata& metadata,
                                           const std::string& data_name) {
  const Metadata changes = changed_entries(model, metadata);
  const Model::Impl& impl = *model.impl();
  if (changes.empty() && !impl.has_added_outputs && impl.source.files.size() == 1)
    return pinned_files(model, impl.source.format);
  if (impl.source.format == "tflite") {
    tflite::EditableModel form = editable_tflite(model);
    tflite::set_metadata(form, form.subgraph_of(model.signature()), changes);
    return {{"", form.write()}};
  }
  onnx::EditableModel form = editable_onnx(model);
  for (const auto& [key, value] : changes) {
    form.metadata[key] = value;
    if (value.empty()) form.metadata.erase(key);
  }
  return form.write(data_name);
}

Metadata metadata_for_onnx(const Model& model) {
  Metadata metadata = model.impl()->metadata;
  const auto name = metadata.extract("labels_file");
  if (name.empty() || file_format_of(model) != "tflite") return metadata;
  constexpr size_t most_label_bytes = 64 << 20;
  const Bytes file = pinned_files(model, "tflite").at("");
  const PackedFiles archive({file.as<char>(), file.size()});
  if (const PackedFiles::Entry* labels = archive.find(name.mapped()))
    metadata["labels"] = labels->read(most_label_bytes);
  return metadata;
}

}  // namespace falconet
