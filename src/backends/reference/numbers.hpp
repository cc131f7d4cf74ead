#pragma once

// Three compute types (double, int64 and uint64) hold the elements of every DType exactly. A
// reference kernel converts as it loads and stores, so it needs only those three instantiations.

#include <cmath>
#include <limits>

#include "ops/reduction/reduction.hpp"

namespace falconet::reference {

/// Calls `action` with a zero of the compute type for `dtype`, from which a template can deduce it.
template <class Action>
auto with_compute_type(DType dtype, const Action& action) {
  if (is_float(dtype)) return action(double{});
  if (dtype == DType::uint64) return action(uint64_t{});
  return action(int64_t{});
}

template <class T>
T load(const std::byte* data, DType dtype, int64_t index) {
  if constexpr (std::is_integral_v<T>) {
    return load_integer(data, dtype, index);
  } else {
    if (dtype == DType::float32) return reinterpret_cast<const float*>(data)[index];
    return static_cast<T>(load_real(data, dtype, index));
  }
}

template <class T>
void store(std::byte* data, DType dtype, int64_t index, T value) {
  if constexpr (std::is_integral_v<T>) {
    store_integer(data, dtype, index, static_cast<int64_t>(value));
  } else {
    store_real(data, dtype, index, value);
  }
}

/// The result of reducing no elements.
template <class T>
T identity(ops::Reduction kind, DType dtype) {
  using enum ops::Reduction;
  if (kind == sum || kind == mean) return 0;
  if (kind == product) return 1;
  const bool is_lowest = kind == max || kind == arg_max;
  if constexpr (std::is_floating_point_v<T>) {
    return is_lowest ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::infinity();
  } else if constexpr (std::is_signed_v<T>) {
    return is_lowest ? lowest_of(dtype) : highest_of(dtype);
  } else {
    return is_lowest ? 0 : std::numeric_limits<T>::max();
  }
}

/// Whether `a` is strictly better than `b` in a search for the largest or the smallest element. NaN
/// beats any number in both searches.
template <class T>
bool beats(T a, T b, bool largest) {
  return (largest ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
}

/// Adds one element to a running sum, product, minimum or maximum. Integers wrap.
template <class T>
T combine(ops::Reduction kind, T total, T next) {
  using enum ops::Reduction;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (kind == min || kind == max) return beats(next, total, kind == max) ? next : total;
  const auto a = static_cast<Wrapping>(total);
  const auto b = static_cast<Wrapping>(next);
  return static_cast<T>(kind == product ? a * b : a + b);
}

}  // namespace falconet::reference
