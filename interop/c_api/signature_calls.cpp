// The C API's functions for signatures and their runners.

#include "c_api/handles.hpp"

namespace falconet::interop {

/// All that it refers to belongs to the interpreter, so two runners of one signature share tensors.
struct TfLiteSignatureRunner {
  TfLiteInterpreter& interpreter;
  const TfliteDetails::Signature& signature;
  Subgraph& subgraph;

  const Reporter& reporter() const { return interpreter.options.reporter; }
};

namespace {

/// Tensor indices by their names in a signature. LiteRT numbers the names in alphabetical order
/// too.
using NamedTensors = std::map<std::string, std::int64_t>;

const char* name_at(const NamedTensors& tensors, std::int32_t position) {
  if (position < 0 || position >= std::ssize(tensors)) return nullptr;
  return std::next(tensors.begin(), position)->first.c_str();
}

std::int64_t index_named(const NamedTensors& tensors, const char* name) {
  const std::string wanted = name == nullptr ? "" : name;
  if (const auto found = tensors.find(wanted); found != tensors.end()) return found->second;
  std::string known;
  for (const auto& entry : tensors) known += " '" + entry.first + "'";
  refuse("the signature has no '" + wanted + "' among" + known);
}

}  // namespace

extern "C" {

FALCONET_EXPORT std::int32_t TfLiteInterpreterGetSignatureCount(
    const TfLiteInterpreter* interpreter) {
  return interpreter == nullptr ? 0 : static_cast<std::int32_t>(interpreter->signatures.size());
}

FALCONET_EXPORT const char* TfLiteInterpreterGetSignatureKey(const TfLiteInterpreter* interpreter,
                                                             std::int32_t position) {
  if (position < 0 || position >= TfLiteInterpreterGetSignatureCount(interpreter)) return nullptr;
  return interpreter->signatures[position].key.c_str();
}

/// A null key stands for the first signature.
FALCONET_EXPORT TfLiteSignatureRunner* TfLiteInterpreterGetSignatureRunner(
    TfLiteInterpreter* interpreter, const char* key) {
  if (interpreter == nullptr) return nullptr;
  return interpreter->options.reporter.pointer_from([&] {
    std::string known;
    for (const TfliteDetails::Signature& signature : interpreter->signatures) {
      if (key == nullptr || signature.key == key) {
        return new TfLiteSignatureRunner{*interpreter, signature,
                                         interpreter->subgraph_of(signature)};
      }
      known += " '" + signature.key + "'";
    }
    if (known.empty()) refuse("the model has no signatures");
    refuse("the model has no signature '" + std::string(key) + "' among" + known);
  });
}

FALCONET_EXPORT void TfLiteSignatureRunnerDelete(TfLiteSignatureRunner* runner) { delete runner; }

FALCONET_EXPORT size_t TfLiteSignatureRunnerGetInputCount(const TfLiteSignatureRunner* runner) {
  return runner->signature.inputs.size();
}

FALCONET_EXPORT size_t TfLiteSignatureRunnerGetOutputCount(const TfLiteSignatureRunner* runner) {
  return runner->signature.outputs.size();
}

FALCONET_EXPORT const char* TfLiteSignatureRunnerGetInputName(const TfLiteSignatureRunner* runner,
                                                              std::int32_t position) {
  return name_at(runner->signature.inputs, position);
}

FALCONET_EXPORT const char* TfLiteSignatureRunnerGetOutputName(const TfLiteSignatureRunner* runner,
                                                               std::int32_t position) {
  return name_at(runner->signature.outputs, position);
}

FALCONET_EXPORT TfLiteTensor* TfLiteSignatureRunnerGetInputTensor(TfLiteSignatureRunner* runner,
                                                                  const char* name) {
  return runner->reporter().pointer_from(
      [&] { return runner->subgraph.tensor(index_named(runner->signature.inputs, name)); });
}

FALCONET_EXPORT TfLiteTensor* TfLiteSignatureRunnerGetOutputTensor(TfLiteSignatureRunner* runner,
                                                                   const char* name) {
  return runner->reporter().pointer_from(
      [&] { return runner->subgraph.tensor(index_named(runner->signature.outputs, name)); });
}

FALCONET_EXPORT TfLiteStatus TfLiteSignatureRunnerResizeInputTensor(TfLiteSignatureRunner* runner,
                                                                    const char* name,
                                                                    const int* dims,
                                                                    std::int32_t rank) {
  return runner->reporter().guard([&] {
    resize_input(runner->subgraph, index_named(runner->signature.inputs, name), dims, rank);
  });
}

FALCONET_EXPORT TfLiteStatus TfLiteSignatureRunnerAllocateTensors(TfLiteSignatureRunner* runner) {
  return runner->reporter().guard([&] { runner->subgraph.allocate(); });
}

FALCONET_EXPORT TfLiteStatus TfLiteSignatureRunnerInvoke(TfLiteSignatureRunner* runner) {
  return runner->reporter().guard([&] { runner->subgraph.invoke(); });
}

FALCONET_EXPORT TfLiteStatus TfLiteSignatureRunnerCancel(TfLiteSignatureRunner* runner) {
  return runner->interpreter.cancel();
}

}  // extern "C"

}  // namespace falconet::interop
