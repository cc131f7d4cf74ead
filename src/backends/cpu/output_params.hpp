#pragma once

#include <cstdint>

#include "falconet/tensor.hpp"

namespace falconet::cpu {

/// How a kernel turns its accumulators into output elements. Float sums are clamped to [low, high].
/// Integer sums are requantised and then clamped, unless `dtype` is int32, which takes them as they
/// are. The bounds of a quantised output are in its stored units, with the zero point included.
struct OutputParams {
  DType dtype = DType::float32;
  float low = 0;
  float high = 0;
  int32_t zero_point = 0;
};

}  // namespace falconet::cpu
