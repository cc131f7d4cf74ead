#pragma once

// An operator that takes several steps works in a wider type, and rounds once at its end.

#include "ops/elementwise.hpp"

namespace falconet::onnx {

/// Half floats become float32.
inline Value widen(Value x) { return is_half(x.dtype()) ? ops::cast(x, DType::float32) : x; }

/// So do they here, and integers become float64.
inline Value as_real(Value x) {
  return is_float(x.dtype()) ? widen(x) : ops::cast(x, DType::float64);
}

}  // namespace falconet::onnx
