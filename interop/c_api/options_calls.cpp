// The C API's functions for an interpreter's options, and for the delegates that go in them.
// Falconet runs the whole model itself, so a delegate has nothing to do.

#include "c_api/handles.hpp"

namespace falconet::interop {

/// The first members of XNNPACK's options, which are all that TensorFlow Lite 2.14 has.
struct TfLiteXNNPackDelegateOptions {
  std::int32_t num_threads;
  std::uint32_t flags;
  void* weights_cache;
  bool handle_variable_ops;
};

namespace {

/// Many programs ask for XNNPACK by name, so they get this token in its place.
int xnnpack_token = 0;

void ignore_delegate(const void* delegate) {
  if (delegate == &xnnpack_token) return;
  Reporter::notice("the delegate is ignored, and Falconet runs the whole model on the CPU");
}

}  // namespace

extern "C" {

FALCONET_EXPORT TfLiteInterpreterOptions* TfLiteInterpreterOptionsCreate() {
  return new (std::nothrow) TfLiteInterpreterOptions();
}

FALCONET_EXPORT TfLiteInterpreterOptions* TfLiteInterpreterOptionsCopy(
    const TfLiteInterpreterOptions* options) {
  return new (std::nothrow) TfLiteInterpreterOptions(*options);
}

FALCONET_EXPORT void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions* options) {
  delete options;
}

FALCONET_EXPORT void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions* options,
                                                           std::int32_t threads) {
  options->threads = threads;
}

FALCONET_EXPORT void TfLiteInterpreterOptionsSetErrorReporter(TfLiteInterpreterOptions* options,
                                                              Reporter::Callback callback,
                                                              void* user_data) {
  options->reporter = {callback, user_data};
}

FALCONET_EXPORT TfLiteStatus
TfLiteInterpreterOptionsEnableCancellation(TfLiteInterpreterOptions* options, bool enable) {
  options->is_cancellable = enable;
  return TfLiteStatus::ok;
}

FALCONET_EXPORT void TfLiteInterpreterOptionsAddDelegate(TfLiteInterpreterOptions* /*options*/,
                                                         void* delegate) {
  ignore_delegate(delegate);
}

FALCONET_EXPORT TfLiteStatus
TfLiteInterpreterModifyGraphWithDelegate(const TfLiteInterpreter* /*interpreter*/, void* delegate) {
  ignore_delegate(delegate);
  return TfLiteStatus::ok;
}

FALCONET_EXPORT void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions* /*options*/,
                                                         bool enable) {
  if (enable) ignore_delegate(nullptr);
}

FALCONET_EXPORT void TfLiteInterpreterOptionsSetEnableDelegateFallback(
    TfLiteInterpreterOptions* /*options*/, bool /*enable*/) {}

FALCONET_EXPORT TfLiteXNNPackDelegateOptions TfLiteXNNPackDelegateOptionsDefault() { return {}; }

FALCONET_EXPORT void* TfLiteXNNPackDelegateCreate(const TfLiteXNNPackDelegateOptions* /*options*/) {
  return &xnnpack_token;
}

FALCONET_EXPORT void TfLiteXNNPackDelegateDelete(void* /*delegate*/) {}

}  // extern "C"

}  // namespace falconet::interop
