// Chooses the importer from a file's contents, and recognises files that are no model at all.

#include "formats/import.hpp"

#include <algorithm>
#include <array>

#include "base/parts.hpp"

namespace falconet {
namespace {

using namespace std::string_view_literals;

/// A kind of file that people mistake for a model, recognised by its first bytes.
struct Impostor {
  std::string_view start;
  std::string_view description;
};

constexpr std::string_view web_page =
    "a web page. Download the model again, from the link to the raw file";

constexpr auto impostors = std::to_array<Impostor>({
    {"version https://git-lfs", "a Git LFS pointer. Fetch the model with `git lfs pull`"},
    {"/annex/objects/", "a git-annex pointer. Fetch the model with `git annex get`"},
    {"<", web_page},
    {"\xEF\xBB\xBF<", web_page},
    {"{", "JSON text. Give the model's own file"},
    {"PK\x03\x04",
     "a zip archive, as PyTorch (.pt), Keras (.keras) and MediaPipe (.task) files are. Unpack the "
     "model from it, or export it to ONNX or TFLite"},
    {"\x80\x02", "a Python pickle, as older PyTorch files are. Export it to ONNX"},
    {"\x80\x03", "a Python pickle. Export the model to ONNX"},
    {"\x80\x04", "a Python pickle. Export the model to ONNX"},
    {"\x80\x05", "a Python pickle. Export the model to ONNX"},
    {"\x89HDF", "an HDF5 file, as Keras (.h5) models are. Convert it to TFLite or ONNX"},
    {"\x1F\x8B", "a gzip archive. Unpack it first"},
    {"GGUF", "a GGUF file. Use an ONNX or TFLite export of the model"},
    {"\x93NUMPY", "a NumPy array. Give it as an input instead"},
    {"\x89PNG", "a PNG image. Give it as an input instead"},
    {"\xFF\xD8\xFF", "a JPEG image. Give it as an input instead"},
});

/// Says what a file is if it is plainly no model, and otherwise returns an empty string. ONNX files
/// have no magic number, so other formats can only be ruled out one by one.
std::string_view describe_impostor(std::string_view contents) {
  if (contents.empty()) return "empty. Download or export it again";
  if (contents.size() >= 10 && contents.substr(4, 4) == "ORTM") {
    return "in ONNX Runtime's own .ort format. Use the .onnx file that it was made from";
  }
  if (contents.size() >= 10 && contents.substr(5, 5) == "\0\0\0{\""sv) {
    return "a safetensors file, which holds weights alone. Export the model to ONNX";
  }
  contents.remove_prefix(std::min(contents.find_first_not_of(" \t\r\n"), contents.size() - 1));
  for (const Impostor& impostor : impostors) {
    if (contents.starts_with(impostor.start)) return impostor.description;
  }
  return {};
}

// In these two, `format` includes its article.

void refuse_fed_inputs(const ModelOptions& options, std::string_view format) {
  if (options.fed_inputs.empty()) return;
  fail(Error::Kind::invalid_argument,
       "'{}' is to be fed, but {} model has no inputs with default values",
       options.fed_inputs.front(), format);
}

void refuse_signature(const ModelOptions& options, std::string_view format) {
  if (options.signature.empty()) return;
  fail(Error::Kind::invalid_argument,
       "the signature '{}' is asked for, but {} model has no signatures", options.signature,
       format);
}

}  // namespace

ImportedModel import_model(const Bytes& file, const ExternalData& external,
                           const ModelOptions& options, const std::shared_ptr<Notices>& notices) {
  const std::string_view contents(file.as<const char>(), file.size());
  const std::string_view identifier = contents.size() >= 8 ? contents.substr(4, 4) : "";
  if (identifier == "TFL3") {
    parts::tflite.require();
    refuse_fed_inputs(options, "a TFLite");
    return import_tflite(file, options);
  }

  const std::string_view description = describe_impostor(contents);
  if (identifier == "ARMN" || (description.empty() && resembles_armnn(file))) {
    parts::armnn.require();
    refuse_fed_inputs(options, "an Arm NN");
    refuse_signature(options, "an Arm NN");
    return import_armnn(file, options);
  }
  require(description.empty(), "this is no .tflite, .onnx or .armnn model: the file is {}",
          description);
  parts::onnx.require();
  ImportedModel source = import_onnx(file, external, options, notices);
  refuse_signature(options, "an ONNX");
  return source;
}

}  // namespace falconet
