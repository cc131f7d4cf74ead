#pragma once

#include "backends/cpu/conv/row_kernel.hpp"

namespace falconet::cpu {

/// The node is a Conv or a Pool.
ConvGeometry geometry_of(const Node& node);

}  // namespace falconet::cpu
