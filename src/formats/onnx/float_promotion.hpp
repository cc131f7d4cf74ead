#pragma once

// The precision in which translations compute formulae of several operations.

#include "ops/elementwise/elementwise.hpp"

namespace falconet::onnx {

/// Converts x to the type in which a formula of several operations is computed, so that its result
/// is rounded only once: fp16 and bfloat16 become float32, integers become float64, and other
/// floats stay as they are.
inline Value promoted_to_float(Value x) {
  return is_float(x.dtype()) ? ops::widened(x) : ops::cast(x, DType::float64);
}

}  // namespace falconet::onnx
