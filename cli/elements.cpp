#include "elements.hpp"

#include <algorithm>
#include <complex>
#include <cstring>

namespace falconet::cli {

bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16 ||
         dtype == DType::float64 || dtype == DType::complex64;
}

std::vector<double> real_values(const Tensor& tensor,
                                const std::optional<Quantisation>& quantisation) {
  if (tensor.size() == 0) return {};
  if (tensor.dtype() == DType::complex64) {
    const auto* elements = static_cast<const std::complex<float>*>(tensor.data());
    std::vector<double> magnitudes(tensor.size());
    for (size_t i = 0; i < magnitudes.size(); ++i) magnitudes[i] = std::abs(elements[i]);
    return magnitudes;
  }
  const Tensor reals = dequantise(tensor, quantisation, DType::float64);
  const std::span<const double> values = reals.values<double>();
  return {values.begin(), values.end()};
}

void assign(Tensor& tensor, std::span<const float> values,
            const std::optional<Quantisation>& quantisation) {
  if (tensor.dtype() == DType::float32) {
    std::ranges::copy(values, tensor.values<float>().begin());
    return;
  }
  // Normalised pixels often lie very near a tie, which a division in float32 would land on.
  assign(tensor, std::vector<double>(values.begin(), values.end()), quantisation);
}

void assign(Tensor& tensor, std::span<const double> values,
            const std::optional<Quantisation>& quantisation) {
  if (tensor.dtype() == DType::complex64) {
    std::ranges::transform(values, static_cast<std::complex<float>*>(tensor.data()),
                           [](double value) { return static_cast<float>(value); });
    return;
  }
  const Tensor stored =
      quantise(Tensor::view(values.data(), tensor.shape()), tensor.dtype(), quantisation);
  std::memcpy(tensor.data(), stored.data(), stored.byte_size());
}

}  // namespace falconet::cli
