#pragma once

#include "ops/movement/movement.hpp"

namespace falconet::onnx {

/// Cuts an axis at its end, or pads it there with zeros, to `extent`.
inline Value fitted(Value x, int64_t axis, int64_t extent) {
  Shape after(x.rank());
  after[normalise_axis(axis, x.rank())] = extent - x.dim(axis);
  return ops::pad(x, Shape(x.rank()), after);
}

}  // namespace falconet::onnx
