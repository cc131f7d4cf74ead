// The C API's functions for tensors.

#include "tensor_abi.hpp"

namespace falconet::interop {
namespace {

/// A copy must be of the whole tensor, which must have memory.
TfLiteStatus copy_whole(const TfLiteTensor& tensor, const void* from, void* to, size_t size) {
  if (size != tensor.bytes) return TfLiteStatus::error;
  if (size > 0 && (from == nullptr || to == nullptr)) return TfLiteStatus::error;
  std::copy_n(static_cast<const std::byte*>(from), size, static_cast<std::byte*>(to));
  return TfLiteStatus::ok;
}

}  // namespace

extern "C" {

FALCONET_EXPORT int TfLiteTensorType(const TfLiteTensor* tensor) { return tensor->type; }
FALCONET_EXPORT std::int32_t TfLiteTensorNumDims(const TfLiteTensor* tensor) {
  return tensor->dims->size;
}
FALCONET_EXPORT size_t TfLiteTensorByteSize(const TfLiteTensor* tensor) { return tensor->bytes; }
FALCONET_EXPORT void* TfLiteTensorData(const TfLiteTensor* tensor) { return tensor->data; }
FALCONET_EXPORT const char* TfLiteTensorName(const TfLiteTensor* tensor) { return tensor->name; }

FALCONET_EXPORT std::int32_t TfLiteTensorDim(const TfLiteTensor* tensor, std::int32_t axis) {
  return axis >= 0 && axis < tensor->dims->size ? items_of(tensor->dims)[axis] : -1;
}

FALCONET_EXPORT TfLiteQuantizationParams
TfLiteTensorQuantizationParams(const TfLiteTensor* tensor) {
  return tensor->params;
}

FALCONET_EXPORT TfLiteStatus TfLiteTensorCopyFromBuffer(TfLiteTensor* tensor, const void* buffer,
                                                        size_t size) {
  return copy_whole(*tensor, buffer, tensor->data, size);
}

FALCONET_EXPORT TfLiteStatus TfLiteTensorCopyToBuffer(const TfLiteTensor* tensor, void* buffer,
                                                      size_t size) {
  return copy_whole(*tensor, tensor->data, buffer, size);
}

FALCONET_EXPORT const char* TfLiteTypeGetName(int type) {
  return type >= 0 && type < std::ssize(tensor_types) ? tensor_types[type].name : "Unknown type";
}

}  // extern "C"

}  // namespace falconet::interop
