#pragma once

namespace falconet::cpu {

struct PeakKernels {
  /// Repeats nothing but float32 multiply-adds, and returns how many operations it did.
  double (*multiply_add)(int repeats);
};

}  // namespace falconet::cpu
