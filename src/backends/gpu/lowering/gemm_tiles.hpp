#pragma once

// The tilings of the GEMM kernel, and the cost model that ranks them for a shape.

#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

/// A batch of `matrices` GEMMs, each of [rows, depth] by [depth, columns].
struct GemmShape {
  int64_t matrices = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

/// The tilings of gemm.cl that are within a device's limits. They are sorted by estimated cost, so
/// the first is the default.
std::vector<Variant> gemm_tilings(const GemmShape& shape, const driver::Limits& limits);

}  // namespace falconet::gpu
