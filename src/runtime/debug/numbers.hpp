#pragma once

#include <cmath>

#include "ir/type.hpp"

namespace falconet {

/// The raw elements of a tensor, of which a complex one counts as two floats.
struct Numbers {
  Numbers(const Type& type, const void* elements)
      : dtype(type.dtype == DType::complex64 ? DType::float32 : type.dtype),
        size(static_cast<int64_t>(type.byte_size() / size_of(dtype))),
        data(elements) {}

  double operator[](int64_t index) const { return load_real(data, dtype, index); }

  template <class Test>
  int64_t count_if(const Test& test) const {
    int64_t count = 0;
    for (int64_t i = 0; i < size; ++i) count += test((*this)[i]) ? 1 : 0;
    return count;
  }
  int64_t nans() const {
    return is_float(dtype) ? count_if([](double x) { return std::isnan(x); }) : 0;
  }
  int64_t infinities() const {
    return is_float(dtype) ? count_if([](double x) { return std::isinf(x); }) : 0;
  }

  DType dtype;
  int64_t size;
  const void* data;
};

/// 0 for two NaNs or two equal infinities, and infinite where either is otherwise not finite.
inline double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : INFINITY;
}

}  // namespace falconet
