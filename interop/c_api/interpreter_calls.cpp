// The C API's functions for interpreters. Some applications pass on the null that a failed Create
// gave them, so each function takes that, and fails in turn.

#include "c_api/handles.hpp"

namespace falconet::interop {
namespace {

template <class Action>
TfLiteStatus on_main_subgraph(TfLiteInterpreter* interpreter, const Action& action) {
  if (interpreter == nullptr) return TfLiteStatus::error;
  return interpreter->options.reporter.guard([&] { action(interpreter->main); });
}

std::span<const int> inputs_of(const TfLiteInterpreter* interpreter) {
  return interpreter == nullptr ? std::span<const int>() : interpreter->main.inputs();
}

std::span<const int> outputs_of(const TfLiteInterpreter* interpreter) {
  return interpreter == nullptr ? std::span<const int>() : interpreter->main.outputs();
}

/// -1 if the position is out of range.
int index_at(std::span<const int> indices, std::int32_t position) {
  return position >= 0 && position < std::ssize(indices) ? indices[position] : -1;
}

}  // namespace

extern "C" {

FALCONET_EXPORT TfLiteInterpreter* TfLiteInterpreterCreate(
    const TfLiteModel* model, const TfLiteInterpreterOptions* options) {
  const TfLiteInterpreterOptions settings =
      options == nullptr ? TfLiteInterpreterOptions() : *options;
  return settings.reporter.pointer_from([&] {
    if (model == nullptr) refuse("an interpreter needs a model, but was given none");
    return new TfLiteInterpreter(*model, settings);
  });
}

FALCONET_EXPORT void TfLiteInterpreterDelete(TfLiteInterpreter* interpreter) { delete interpreter; }

FALCONET_EXPORT std::int32_t TfLiteInterpreterGetInputTensorCount(
    const TfLiteInterpreter* interpreter) {
  return static_cast<std::int32_t>(inputs_of(interpreter).size());
}

FALCONET_EXPORT std::int32_t TfLiteInterpreterGetOutputTensorCount(
    const TfLiteInterpreter* interpreter) {
  return static_cast<std::int32_t>(outputs_of(interpreter).size());
}

FALCONET_EXPORT const int* TfLiteInterpreterInputTensorIndices(
    const TfLiteInterpreter* interpreter) {
  return inputs_of(interpreter).data();
}

FALCONET_EXPORT const int* TfLiteInterpreterOutputTensorIndices(
    const TfLiteInterpreter* interpreter) {
  return outputs_of(interpreter).data();
}

FALCONET_EXPORT std::int32_t TfLiteInterpreterGetInputTensorIndex(
    const TfLiteInterpreter* interpreter, std::int32_t position) {
  return index_at(inputs_of(interpreter), position);
}

FALCONET_EXPORT std::int32_t TfLiteInterpreterGetOutputTensorIndex(
    const TfLiteInterpreter* interpreter, std::int32_t position) {
  return index_at(outputs_of(interpreter), position);
}

FALCONET_EXPORT TfLiteTensor* TfLiteInterpreterGetTensor(TfLiteInterpreter* interpreter,
                                                         int index) {
  return interpreter == nullptr ? nullptr : interpreter->main.tensor(index);
}

FALCONET_EXPORT TfLiteTensor* TfLiteInterpreterGetInputTensor(TfLiteInterpreter* interpreter,
                                                              std::int32_t position) {
  return TfLiteInterpreterGetTensor(interpreter, index_at(inputs_of(interpreter), position));
}

FALCONET_EXPORT TfLiteTensor* TfLiteInterpreterGetOutputTensor(TfLiteInterpreter* interpreter,
                                                               std::int32_t position) {
  return TfLiteInterpreterGetTensor(interpreter, index_at(outputs_of(interpreter), position));
}

FALCONET_EXPORT TfLiteStatus TfLiteInterpreterResizeInputTensor(TfLiteInterpreter* interpreter,
                                                                std::int32_t position,
                                                                const int* dims,
                                                                std::int32_t rank) {
  return on_main_subgraph(interpreter, [&](Subgraph& main) {
    const int index = index_at(main.inputs(), position);
    if (index < 0) refuse("the model has no input number " + std::to_string(position));
    resize_input(main, index, dims, rank);
  });
}

FALCONET_EXPORT TfLiteStatus TfLiteInterpreterAllocateTensors(TfLiteInterpreter* interpreter) {
  return on_main_subgraph(interpreter, [](Subgraph& main) { main.allocate(); });
}

FALCONET_EXPORT TfLiteStatus TfLiteInterpreterInvoke(TfLiteInterpreter* interpreter) {
  return on_main_subgraph(interpreter, [](Subgraph& main) { main.invoke(); });
}

FALCONET_EXPORT TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter* interpreter) {
  return on_main_subgraph(interpreter, [&](Subgraph& main) {
    main.reset_variable_tensors();
    for (auto& [number, subgraph] : interpreter->others) subgraph.reset_variable_tensors();
  });
}

FALCONET_EXPORT TfLiteStatus TfLiteInterpreterCancel(TfLiteInterpreter* interpreter) {
  return interpreter == nullptr ? TfLiteStatus::error : interpreter->cancel();
}

}  // extern "C"

}  // namespace falconet::interop
