#pragma once

#include "ops/movement/movement.hpp"

namespace falconet::onnx {

/// Gives an axis the length `extent`, by cropping its end or padding that with zeros.
inline Value crop_or_pad(Value x, int64_t axis, SymInt extent) {
  SymShape after(x.rank());
  after[normalise_axis(axis, x.rank())] = extent - x.dim(axis);
  return ops::pad(x, SymShape(x.rank()), after);
}

}  // namespace falconet::onnx
