#pragma once

#include "backends/cpu/gemm/microkernel.hpp"
#include "backends/peak.hpp"

namespace falconet::cpu {

/// Runs a microkernel on zeros that stay in the L1 cache, which shows the best that it can do.
Burst microkernel_burst(const Microkernel& kernel, Isa isa);

}  // namespace falconet::cpu
