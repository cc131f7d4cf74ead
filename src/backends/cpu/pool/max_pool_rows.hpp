#pragma once

#include "backends/cpu/conv/row_kernel.hpp"

namespace falconet::cpu {

/// Whether a node is a 2-D max pool with a window of at most 3 x 3. Such a pool can join a
/// ConvChain, and read a convolution's rows while they are still in the cache.
bool suits_max_pool_rows(const Node& node);

std::unique_ptr<RowKernel> make_max_pool_rows(const ConvGeometry& geometry, DType dtype,
                                              Epilogue epilogue, Target target);

}  // namespace falconet::cpu
