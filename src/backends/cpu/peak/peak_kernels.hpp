#pragma once

namespace falconet::cpu {

struct PeakKernels {
  /// Runs a loop of nothing but float32 multiply-adds, and returns how many operations it did.
  double (*multiply_add)(int repeats);
};

}  // namespace falconet::cpu
