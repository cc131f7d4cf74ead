// falconet_quantise and falconet_dequantise.

#include <cstring>

#include "api/c_support.hpp"

namespace falconet {
namespace {

Tensor view_of_argument(const falconet_tensor* tensor, const char* name) {
  Tensor view;
  bind_view(view, *not_null(tensor, name), name);
  return view;
}

std::optional<Quantisation> quantisation_in(const falconet_tensor_info& info) {
  const int32_t count = info.scale_count;
  expect(count >= 0, "`info.scale_count` is {}, but can't be negative", count);
  if (count == 0) return std::nullopt;
  const float* scales = not_null(info.scales, "info.scales");
  const int32_t* zero_points = not_null(info.zero_points, "info.zero_points");
  return Quantisation{
      {scales, scales + count}, {zero_points, zero_points + count}, info.quantised_axis};
}

void check_described_type(const Tensor& tensor, const char* name,
                          const falconet_tensor_info& info) {
  expect(falconet_dtype_size(info.dtype) != 0, "the dtype of 'info' is {}, which names no type",
         info.dtype);
  const auto described = static_cast<DType>(info.dtype);
  expect(tensor.dtype() == described, "'{}' is {}, but 'info' describes {}", name, tensor.dtype(),
         described);
}

void copy_result(const Tensor& computed, Tensor& result) {
  expect(result.shape() == computed.shape(), "'result' has the shape {}, but needs {}",
         result.shape(), computed.shape());
  std::memcpy(result.data(), computed.data(), computed.byte_size());
}

}  // namespace
}  // namespace falconet

falconet_status falconet_quantise(const falconet_tensor* values, const falconet_tensor_info* info,
                                  const falconet_tensor* result) {
  using namespace falconet;
  return status_of([&] {
    const Tensor source = view_of_argument(values, "values");
    Tensor target = view_of_argument(result, "result");
    check_described_type(target, "result", *not_null(info, "info"));
    copy_result(quantise(source, target.dtype(), quantisation_in(*info)), target);
  });
}

falconet_status falconet_dequantise(const falconet_tensor* stored, const falconet_tensor_info* info,
                                    const falconet_tensor* result) {
  using namespace falconet;
  return status_of([&] {
    const Tensor source = view_of_argument(stored, "stored");
    Tensor target = view_of_argument(result, "result");
    check_described_type(source, "stored", *not_null(info, "info"));
    copy_result(dequantise(source, quantisation_in(*info), target.dtype()), target);
  });
}
