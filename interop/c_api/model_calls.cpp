// The C API's functions for versions and models.

#include <cstring>

#include "c_api/handles.hpp"

namespace falconet::interop {
namespace {

/// An operator that Falconet lacks is an error only once an interpreter is made, as in LiteRT.
const ModelOptions c_model_options{.resizable = true, .allow_unsupported = true};

TfLiteModel* new_model(Model model) {
  FileDetails details = model.file_details(0);
  if (!details.tflite) refuse("this is no .tflite model: open it with Falconet's own API");
  return new TfLiteModel{std::move(model), std::move(*details.tflite)};
}

}  // namespace

extern "C" {

/// The release of TensorFlow Lite whose C API this library follows.
FALCONET_EXPORT const char* TfLiteVersion() { return "2.17.1+falconet"; }
FALCONET_EXPORT const char* TfLiteExtensionApisVersion() { return TfLiteVersion(); }
FALCONET_EXPORT int TfLiteSchemaVersion() { return 3; }

FALCONET_EXPORT TfLiteModel* TfLiteModelCreateWithErrorReporter(const void* data, size_t size,
                                                                Reporter::Callback callback,
                                                                void* user_data) {
  return Reporter{callback, user_data}.pointer_from([&] {
    if (data == nullptr) refuse("the model's bytes are missing");
    return new_model(
        Model::from_bytes({static_cast<const std::byte*>(data), size}, c_model_options));
  });
}

FALCONET_EXPORT TfLiteModel* TfLiteModelCreateFromFileWithErrorReporter(const char* path,
                                                                        Reporter::Callback callback,
                                                                        void* user_data) {
  return Reporter{callback, user_data}.pointer_from([&] {
    if (path == nullptr) refuse("the model's path is missing");
    // On Windows, a path of `char` would be read in the program's code page.
    return new_model(Model(std::u8string(path, path + std::strlen(path)), c_model_options));
  });
}

FALCONET_EXPORT TfLiteModel* TfLiteModelCreate(const void* data, size_t size) {
  return TfLiteModelCreateWithErrorReporter(data, size, nullptr, nullptr);
}

FALCONET_EXPORT TfLiteModel* TfLiteModelCreateFromFile(const char* path) {
  return TfLiteModelCreateFromFileWithErrorReporter(path, nullptr, nullptr);
}

FALCONET_EXPORT void TfLiteModelDelete(TfLiteModel* model) { delete model; }

}  // extern "C"

}  // namespace falconet::interop
