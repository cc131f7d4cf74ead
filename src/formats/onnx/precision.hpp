#pragma once

#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx {

/// For an operator that takes several steps and rounds once at its end: half floats become float32,
/// and integers float64.
inline Value as_real(Value x) {
  return is_float(x.dtype()) ? ops::widened(x) : ops::cast(x, DType::float64);
}

}  // namespace falconet::onnx
