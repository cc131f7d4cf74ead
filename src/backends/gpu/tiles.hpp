#pragma once

#include "backends/gpu/dispatch.hpp"

namespace falconet::gpu {

/// `matrices` products of [rows, depth] by [depth, columns].
struct ProductShape {
  int64_t matrices = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

/// The ways of tiling product.cl that are within a device's limits, with the default first.
std::vector<Variant> tilings(const ProductShape& shape, const driver::Limits& limits);

}  // namespace falconet::gpu
