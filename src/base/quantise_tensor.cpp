// The public `quantise` and `dequantise`, which convert whole tensors outside any model.

#include <bit>
#include <cmath>

#include "base/alignment.hpp"
#include "base/error.hpp"
#include "base/quantised_element.hpp"
#include "base/sizes.hpp"
#include "falconet/tensor.hpp"
#include "platform/float_mode.hpp"

namespace falconet {
namespace {

template <class... Args>
void check_argument(bool holds, fmt::string_view pattern, const Args&... arguments) {
  if (!holds) fail(Error::Kind::invalid_argument, pattern, arguments...);
}

void check_convertible(const Tensor& tensor, DType target) {
  check_argument(static_cast<bool>(tensor), "the tensor to convert has no storage");
  check_argument(tensor.dtype() != DType::complex64 && target != DType::complex64,
                 "{} can't be converted to {}: both types must be real", tensor.dtype(), target);
}

/// How many consecutive elements of a tensor of this shape share a scale. Throws Error unless the
/// quantisation is valid and suits the shape.
int64_t elements_per_scale(const Quantisation& quantisation, const Shape& shape) {
  const int64_t count = std::ssize(quantisation.scales);
  check_argument(
      count > 0 && count == std::ssize(quantisation.zero_points),
      "quantisation has {} scales and {} zero points, but needs one zero point for each scale",
      count, quantisation.zero_points.size());
  for (const float scale : quantisation.scales) {
    check_argument(scale > 0 && std::isfinite(scale),
                   "a quantisation scale is {}, but must be positive", scale);
  }
  if (count == 1) return element_count(shape);
  const auto rank = static_cast<int>(shape.size());
  const int axis = quantisation.axis < 0 ? quantisation.axis + rank : quantisation.axis;
  check_argument(axis >= 0 && axis < rank && shape[axis] == count,
                 "{} scales along axis {} don't suit an array of shape {}", count,
                 quantisation.axis, shape);
  return element_count(shape, axis + 1, rank);
}

/// Calls `body(index, scale, zero_point)` for each element of a tensor of this shape.
template <class Body>
void for_each_element(const Shape& shape, const Quantisation& quantisation, const Body& body) {
  const int64_t run = elements_per_scale(quantisation, shape);
  const int64_t size = element_count(shape);
  size_t channel = 0;
  for (int64_t begin = 0; begin < size; begin += run) {
    const float scale = quantisation.scales[channel];
    const int32_t zero_point = quantisation.zero_points[channel];
    for (int64_t i = begin; i < begin + run; ++i) body(i, scale, zero_point);
    if (++channel == quantisation.scales.size()) channel = 0;
  }
}

/// Narrows to float32, but where that is inexact chooses the neighbour whose last bit is odd. A
/// second rounding, to bfloat16, then gives what a single rounding of `value` would.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const uint32_t rounded_up = std::abs(nearest) > std::abs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - rounded_up) | 1);
}

void store_nearest_float(void* data, DType dtype, int64_t index, double value) {
  store_real(data, dtype, index, dtype == DType::bfloat16 ? round_to_odd(value) : value);
}

/// Converts each element to the nearest value of `dtype`.
Tensor convert_tensor(const Tensor& source, DType dtype) {
  if (source.dtype() == dtype) return source.clone();
  Tensor result(dtype, source.shape());
  const auto size = static_cast<int64_t>(source.size());
  const Saturator saturate(dtype);
  for (int64_t i = 0; i < size; ++i) {
    const double value = load_real(source.data(), source.dtype(), i);
    if (is_float(dtype)) {
      store_nearest_float(result.data(), dtype, i, value);
    } else {
      store_integer(result.data(), dtype, i, quantise_element(value, 0, saturate));
    }
  }
  return result;
}

template <class Real>
Tensor quantise_in(const Tensor& values, DType dtype, const Quantisation& quantisation) {
  Tensor result(dtype, values.shape());
  const Saturator saturate(dtype);
  for_each_element(values.shape(), quantisation, [&](int64_t i, Real scale, int32_t zero_point) {
    const auto value = static_cast<Real>(load_real(values.data(), values.dtype(), i));
    store_integer(result.data(), dtype, i, quantise_element(value / scale, zero_point, saturate));
  });
  return result;
}

template <class Real>
Tensor dequantise_in(const Tensor& stored, const Quantisation& quantisation) {
  Tensor result(dtype_of<Real>(), stored.shape());
  const std::span<Real> reals = result.values<Real>();
  const DType dtype = stored.dtype();
  const bool fits_int64 = !is_float(dtype) && dtype != DType::uint64;
  for_each_element(stored.shape(), quantisation, [&](int64_t i, Real scale, int32_t zero_point) {
    reals[i] = fits_int64
                   ? dequantise_element(load_integer(stored.data(), dtype, i), zero_point, scale)
                   : static_cast<Real>(load_real(stored.data(), dtype, i) - zero_point) * scale;
  });
  return result;
}

}  // namespace

Tensor quantise(const Tensor& values, DType dtype,
                const std::optional<Quantisation>& quantisation) {
  check_convertible(values, dtype);
  const FloatMode mode(Denormals::keep);
  const Tensor source = aligned(values);
  if (!quantisation) return convert_tensor(source, dtype);
  check_argument(is_integer(dtype), "{} can't be quantised: only integers can", dtype);
  for (const int32_t zero_point : quantisation->zero_points) {
    check_argument(zero_point >= lowest_of(dtype) && zero_point <= highest_of(dtype),
                   "the zero point {} lies outside {}", zero_point, dtype);
  }
  return source.dtype() == DType::float64 ? quantise_in<double>(source, dtype, *quantisation)
                                          : quantise_in<float>(source, dtype, *quantisation);
}

Tensor dequantise(const Tensor& stored, const std::optional<Quantisation>& quantisation,
                  DType dtype) {
  check_argument(dtype == DType::float32 || dtype == DType::float64,
                 "dequantising gives float32 or float64, but {} was asked for", dtype);
  check_convertible(stored, dtype);
  const FloatMode mode(Denormals::keep);
  const Tensor source = aligned(stored);
  if (!quantisation) return convert_tensor(source, dtype);
  return dtype == DType::float64 ? dequantise_in<double>(source, *quantisation)
                                 : dequantise_in<float>(source, *quantisation);
}

}  // namespace falconet
