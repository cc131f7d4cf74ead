// Model::save: chooses the format, guards the model's own files, and writes.

#include "platform/errors.hpp"
#include "platform/paths.hpp"
#include "platform/replace_file.hpp"
#include "runtime/api_call.hpp"
#include "runtime/files/editing.hpp"
#include "runtime/model.hpp"
#include "train/atomic_file.hpp"
#include "train/rewrite/rewrite.hpp"

namespace falconet {
namespace {

namespace fs = std::filesystem;

void check_extension(const fs::path& path, std::string_view format) {
  const std::string extension = train::extension_of(path);
  if (extension == ".onnx" || (extension == ".tflite" && format == "tflite")) return;
  if (extension == ".tflite") {
    unsupported(
        "can't write '{}': Falconet doesn't convert {} to TFLite. Give a name that ends in .onnx",
        to_utf8(path), format == "onnx" ? "ONNX" : "other models");
  }
  fail(Error::Kind::invalid_argument,
       "can't write '{}': the extension chooses the format, and must be {}", to_utf8(path),
       format == "tflite" ? ".tflite or .onnx" : ".onnx");
}

void refuse_own_file(const Model::Impl& model, const fs::path& path) {
  for (const fs::path& own : model.paths) {
    std::error_code absent;
    if (!fs::equivalent(path, own, absent)) continue;
    fail(Error::Kind::invalid_argument,
         "can't write '{}': the model was read from that file. Give another name", to_utf8(path));
  }
}

std::string_view view_of(const Bytes& bytes) { return {bytes.as<char>(), bytes.size()}; }

/// Two files can't be replaced in one step. An older model at `path` would read the new data as its
/// own, so it is removed just before the complete data takes its name.
void write_external_data(const fs::path& path, const fs::path& data_path, const Bytes& data) {
  const fs::path draft = platform::draft_path_beside(data_path);
  train::write_atomically(draft, view_of(data));
  std::error_code error;
  if (fs::is_regular_file(path, error)) fs::remove(path, error);
  fs::rename(draft, data_path, error);
  if (!error) return;
  const std::string reason = platform::message_of(error);
  fs::remove(draft, error);
  fail(Error::Kind::io, "can't write '{}': {}", to_utf8(data_path), reason);
}

}  // namespace

void Model::save(const fs::path& path, const std::map<std::string, std::string>& metadata) const {
  const std::string format(file_format_of(*this));
  check_extension(path, format);
  refuse_own_file(*impl_, path);
  within(impl_->budget, [&] {
    if (train::extension_of(path) != "." + format) {
      Metadata entries = metadata_for_onnx(*this);
      for (const auto& [key, value] : metadata) entries[key] = value;
      std::erase_if(entries, [](const auto& entry) { return entry.second.empty(); });
      return train::write_atomically(path, train::converted_to_onnx(*this, entries));
    }
    const fs::path data_path = fs::path(path) += ".data";
    const std::string data_name = to_utf8(data_path.filename());
    const std::map<std::string, Bytes> files = files_to_save(*this, metadata, data_name);
    if (files.size() > 1) {
      refuse_own_file(*impl_, data_path);
      write_external_data(path, data_path, files.at(data_name));
    }
    train::write_atomically(path, view_of(files.at("")));
  });
}

}  // namespace falconet
