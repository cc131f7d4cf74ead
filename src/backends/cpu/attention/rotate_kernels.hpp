#pragma once

#include <cstddef>
#include <cstdint>

namespace falconet::cpu {

/// The heads of one token, which lie one after another.
struct RotatedHeads {
  int64_t heads = 0;
  int64_t pairs = 0;
  /// The elements from one head's cosines or sines to the next head's, and to those for its own
  /// second half. Either may be 0.
  int64_t angle_stride = 0;
  int64_t second_half = 0;
};

struct RotateKernels {
  using Function = void (*)(const RotatedHeads& shape, const float* x, const float* cosines,
                            const float* sines, std::byte* result);
  Function to_float32;
  /// Null if the instruction set can't convert.
  Function to_float16;
};

}  // namespace falconet::cpu
