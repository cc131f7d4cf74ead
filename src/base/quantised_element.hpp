#pragma once

// The rule for quantising and dequantising one number. The reference backend, constant folding and
// the public `quantise` and `dequantise` all call these functions, and the SIMD and GPU kernels
// must give the same bits.

#include <cmath>
#include <cstdint>

#include "base/dtype.hpp"

namespace falconet {

/// saturate(round(scaled) + zero_point), where `scaled` is the real number over the scale. Ties
/// round to even, and NaN counts as 0, so it becomes the zero point.
template <class Real>
std::int64_t quantise_element(Real scaled, std::int64_t zero_point, const Saturator& saturate) {
  const double rounded = std::isnan(scaled) ? Real{0} : std::rint(scaled);
  return saturate(rounded + static_cast<double>(zero_point));
}

/// Real(integer - zero_point) * scale. The subtraction wraps around rather than overflowing.
template <class Real>
Real dequantise_element(std::int64_t integer, std::int64_t zero_point, Real scale) {
  const auto centred = static_cast<std::uint64_t>(integer) - static_cast<std::uint64_t>(zero_point);
  return static_cast<Real>(static_cast<std::int64_t>(centred)) * scale;
}

}  // namespace falconet
