#pragma once

#include "backends/cpu/layer.hpp"
#include "backends/cpu/weights.hpp"

namespace falconet::cpu {

/// Serves Conv and MatMul.
Refusal refuse_contraction(const Node& node);

/// For a float32 one that is accepted, on a CPU that has half-precision arithmetic.
bool is_faster_in_halves(const Node& node);

void lower_conv(const Node& node, Lowering& lowering);
void lower_matmul(const Node& node, Lowering& lowering);

/// Lowers a contraction whose weights or bias come at run time, so that each task packs its own
/// panels. Image i of the geometry takes the matrix of x and of the weights that `sources[i]`
/// names; if that is empty, the geometry is a whole convolution.
void lower_with_packing(const Node& node, const Operands& operands, const Geometry& geometry,
                        bool depth_is_innermost, std::vector<std::pair<int64_t, int64_t>> sources,
                        Lowering& lowering);

}  // namespace falconet::cpu
